"""The bytes of all tensors that are alive, including those that only autograd or autocast still holds."""

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_LARGE = 1 << 22  # bytes. Looking for a peak after every small result would be slow.


class LiveBytes(TorchDispatchMode):
    """Counts the results of the operators inside it. Sizes are read anew: FSDP2 frees a weight by resizing it."""

    def __init__(self) -> None:
        super().__init__()
        self._storages: WeakSet[UntypedStorage] = WeakSet()
        self.peak = 0

    def now(self) -> int:
        return sum(storage.nbytes() for storage in self._storages)

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # it comes back as operators on the local shards
        if operator is torch.ops.aten._local_scalar_dense.default and is_fake(arguments[0]):
            return 0  # such as Muon's count of steps
        result = operator(*arguments, **(options or {}))
        storages = [t.untyped_storage() for t in tree_leaves(result) if isinstance(t, Tensor) and t.is_cpu]
        is_large = any(storage not in self._storages and storage.nbytes() >= _LARGE for storage in storages)
        self._storages.update(storages)
        if is_large:
            self.peak = max(self.peak, self.now())
        return result
