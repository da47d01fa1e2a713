"""Data parallelism: every process holds the whole model, and gradients are summed once a step."""

from contextlib import nullcontext
from typing import cast

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from glotta.data import MicroBatch
from glotta.parallel.strategy import Strategy


class Ddp(Strategy):
    name = "DDP"

    def finish_setup(self) -> None:
        super().backward([], 0, is_last=True)
        has_unused = any(weight.grad is None for weight in self.trained.values())  # such as a vision tower
        self.optimizer.zero_grad()
        # Each process has built the same weights from the same files and seed, so none need be sent.
        self._module = DistributedDataParallel(
            self.loss, init_sync=False, find_unused_parameters=has_unused, gradient_as_bucket_view=True
        )
        self._module.broadcast_buffers = False
        # DDP regroups gradients after its first pass, which reorders sums. A resume must not differ by that.
        self.backward([], 0, is_last=True)
        self.optimizer.zero_grad()

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        with nullcontext() if is_last else cast(DistributedDataParallel, self._module).no_sync():
            return super().backward(units, scale, is_last=is_last)
