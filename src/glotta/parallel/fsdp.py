"""FSDP2: each process holds some rows of every weight, of its gradient and of its optimizer state."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor

from glotta.model.quantization import make_shardable
from glotta.objectives import Objective
from glotta.parallel.state import Piece, StateReader, optimizer_tensors
from glotta.parallel.strategy import MakeOptimizer, Strategy
from glotta.parallel.world import World, start_process_group
from glotta.recipe import Train


class Fsdp(Strategy):
    name = "FSDP2"
    shards_weights = True

    def __init__(self, world: World, train: Train, shards: int) -> None:
        super().__init__(world, train)
        start_process_group(world.device)
        self._mesh = init_device_mesh(world.device.type, (world.size,))

    def place(self, layer: nn.Module) -> None:
        make_shardable(layer)
        fully_shard(layer, mesh=self._mesh)

    def start(self, objective: Objective, make_optimizer: MakeOptimizer) -> None:
        fully_shard(objective, mesh=self._mesh)  # the embedding and the head, which may be tied, are its group
        super().start(objective, make_optimizer)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        root = cast(FSDPModule, self.objective)
        try:
            with super()._evaluating():
                yield
        except Exception:  # a probe may fail in the middle of a layer, and try another path
            getattr(root, "reset_iter_state", root.reshard)()
            raise
        finally:
            root.reshard()  # with no backward pass to come, the root would stay whole

    def state(self) -> Iterator[Piece]:
        for name, weight in self.trained.items():
            tensors = {f"weights/{name}": weight.detach()}
            tensors |= {f"optimizer/{name}/{k}": t for k, t in optimizer_tensors(self.optimizer.state.get(weight, {}))}
            for key, tensor in tensors.items():
                if isinstance(tensor, DTensor):
                    if rows := self._rows(tensor):
                        yield Piece(key, tensor.to_local(), rows.start)
                elif self.world.is_main:
                    yield Piece(key, tensor)

    def whole(self, weight: Tensor) -> Tensor:
        weight = weight.detach()
        return weight.full_tensor() if isinstance(weight, DTensor) else weight

    def _read(self, saved: StateReader, name: str, weight: nn.Parameter) -> Tensor:
        if saved.shape(name) != weight.shape:
            return saved.read(name)  # a count of steps
        like = cast(DTensor, weight)
        rows = saved.read(name, self._rows(weight)).to(self.world.device)
        return DTensor.from_local(rows, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())

    def _rows(self, tensor: Tensor) -> range:
        each = -(-len(tensor) // self.world.size)
        return range(len(tensor))[self.world.rank * each : (self.world.rank + 1) * each]

    def _gradients(self) -> list[Tensor]:
        with torch.no_grad():
            return [cast(DTensor, gradient).to_local() for gradient in super()._gradients()]

    def _norm(self, gradients: list[Tensor]) -> float:
        return math.sqrt(self.world.total(super()._norm(gradients) ** 2)[0])
