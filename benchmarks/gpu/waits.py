"""Finding the places where the host waits for the GPU."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def waits_in(work: Callable[[], object], device: str) -> list[str]:
    if device != "cuda":
        with _HostReads() as reads:
            work()
        return sorted(reads.found)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sorted({f"{each.filename}:{each.lineno}" for each in caught if "a synchronizing CUDA" in str(each.message)})


class _HostReads(TorchDispatchMode):
    """On a CPU: the operations that return a value, or a shape that depends on values."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads = bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))
        if operation is torch.ops.aten.index.Tensor:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        if reads:
            self.found.add(str(operation))
        return operation(*args, **kwargs or {})
