"""FSDP2: each process holds some rows of every weight, of its gradient and of its optimizer state.

Each layer is gathered while it runs, in the type in which it is multiplied. Gathered in fp32, it would be cast by
autocast, which keeps every cast until the backward pass: a whole copy of the model on each device. The rest is the
root's group, which is gathered in fp32 for a whole pass: the embedding, the head, and the layers' small weights.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from transformers.pytorch_utils import Conv1D

from glotta.data import MicroBatch
from glotta.hardware import World, start_process_group
from glotta.objectives import LossModule
from glotta.parallel.quantized import BYTES, make_shardable
from glotta.parallel.recomputing import merges_adapter, recompute
from glotta.parallel.state import Piece, StateReader, optimizer_tensors
from glotta.parallel.strategy import MakeOptimizer, Strategy, StrategySpec

_SMALL_SHARE = 0.01  # of a layer's weights


class Fsdp(Strategy):
    """Training under FSDP2. Each group of `shards` neighbouring processes shares one replica of the model."""

    shards_weights = True

    def __init__(self, spec: StrategySpec, world: World) -> None:
        super().__init__(spec, world)
        start_process_group(world.device)
        shards = spec.shards
        self._shards, self._replicas = shards, world.size // shards
        self._replica, self._shard = divmod(world.rank, shards)
        sizes = {"replica": self._replicas, "shard": shards} if self._replicas > 1 else {"shard": shards}
        self._mesh = init_device_mesh(world.device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
        self._left_to_root: list[nn.Parameter] = []

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"FSDP2, as {self._replicas} replicas of {self._shards} shards" if self._replicas > 1 else "FSDP2"

    def place(self, layer: nn.Module) -> None:
        make_shardable(layer)
        if not self._spec.activation_checkpointing:
            recompute(layer, merges_adapter)
        dtype = self._spec.dtype
        # A policy would cast quantized bytes too. Such a layer has little to cast but its adapter.
        if dtype == torch.float32 or any(weight.dtype == BYTES for weight in layer.parameters()):
            fully_shard(layer, mesh=self._mesh)
            return
        small = _small_fp32_weights(layer)
        self._left_to_root += small
        # The inputs are the residual stream and the rotary tables, which keep the types that they have on one device.
        policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        fully_shard(layer, mesh=self._mesh, mp_policy=policy, ignored_params=set(small))

    def start(self, loss: LossModule, make_optimizer: MakeOptimizer) -> None:
        loss.small_weights = nn.ParameterList(self._left_to_root)  # FSDP2 takes them for weights tied to its own
        self._left_to_root.clear()
        fully_shard(loss, mesh=self._mesh)
        super().start(loss, make_optimizer)

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        cast(FSDPModule, self.loss).set_requires_all_reduce(is_last)  # between replicas, once a step
        return super().backward(units, scale, is_last=is_last)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        root = cast(FSDPModule, self.loss)
        try:
            with super()._evaluating():
                yield
        except Exception:  # a probe may fail in the middle of a layer, and try another path
            getattr(root, "reset_iter_state", root.reshard)()
            raise
        finally:
            root.reshard()  # with no backward pass to come, the root would stay whole

    def state(self) -> Iterator[Piece]:
        for name, weight in self.trained.items() if self._replica == 0 else ():
            tensors = {f"weights/{name}": weight.detach()}
            tensors |= {f"optimizer/{name}/{k}": t for k, t in optimizer_tensors(self.optimizer.state.get(weight, {}))}
            for key, tensor in tensors.items():
                if isinstance(tensor, DTensor):
                    if rows := self._rows(tensor):
                        yield Piece(key, tensor.to_local(), rows.start)
                elif self._world.is_main:
                    yield Piece(key, tensor)

    def whole(self, weight: Tensor) -> Tensor:
        weight = weight.detach()
        return weight.full_tensor() if isinstance(weight, DTensor) else weight

    def _read(self, saved: StateReader, name: str, weight: nn.Parameter) -> Tensor:
        if saved.shape(name) != weight.shape:
            return saved.read(name)  # a count of steps
        like = cast(DTensor, weight)
        rows = saved.read(name, self._rows(weight)).to(self._world.device)
        return DTensor.from_local(rows, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())

    def _rows(self, tensor: Tensor) -> range:
        each = -(-len(tensor) // self._shards)
        return range(len(tensor))[self._shard * each : (self._shard + 1) * each]

    def _gradients(self) -> list[Tensor]:
        with torch.no_grad():
            return [cast(DTensor, gradient).to_local() for gradient in super()._gradients()]

    def _norm(self, gradients: list[Tensor]) -> float:
        return math.sqrt(self._world.total(super()._norm(gradients) ** 2)[0] / self._replicas)


def _small_fp32_weights(layer: nn.Module) -> list[nn.Parameter]:
    """A layer's weights that must stay fp32: those of norms, routers and decay rates, not linear maps or experts."""
    limit = _SMALL_SHARE * sum(weight.numel() for weight in layer.parameters())
    linear = {w for module in layer.modules() if isinstance(module, nn.Linear | Conv1D) for w in module.parameters()}
    others = (weight for weight in layer.parameters() if weight.dtype == torch.float32 and weight not in linear)
    return [weight for weight in others if weight.ndim == 1 or weight.numel() < limit]
