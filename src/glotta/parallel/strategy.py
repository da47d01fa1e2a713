"""The base strategy: how gradients are computed and applied on one device. Subclasses combine them over several."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from glotta.data import MicroBatch
from glotta.fastpath import TokenLosses
from glotta.hardware import World
from glotta.internals import pytorch
from glotta.objectives import LossModule
from glotta.parallel.recomputing import merges_adapter
from glotta.parallel.state import Piece, StateReader, optimizer_tensors, restore_optimizer
from glotta.recipe import DeepSpeed

MakeOptimizer = Callable[[nn.Module], Optimizer]


@dataclass(frozen=True)
class StrategySpec:
    """How a model is spread over the devices, its compute dtype, and whether activations are checkpointed."""

    name: str  # ddp, fsdp or deepspeed
    dtype: torch.dtype  # that the layers compute in
    activation_checkpointing: bool
    shards: int  # how many devices share one copy of whatever is sharded
    deepspeed: DeepSpeed | None = None

    @property
    def stage(self) -> int:
        """The ZeRO stage: 0 shards nothing, 1 the optimizer's state, 2 the gradients too, and 3 the weights too."""
        return self.deepspeed.stage if self.deepspeed else 3 if self.name == "fsdp" else 0

    @property
    def can_fuse_lora(self) -> bool:
        """Not under DeepSpeed's stage 3, which gathers a weight only when its own module is called."""
        return not (self.deepspeed and self.stage == 3)


@dataclass(frozen=True)
class Rescaling:
    """Unscaling and clipping of the gradient, before the optimizer sees it."""

    loss_scale: float
    clip_norm: float

    def factor(self, scaled_norm: float) -> float:
        norm = scaled_norm / self.loss_scale
        return min(1.0, self.clip_norm / (norm + 1e-6) if self.clip_norm else 1.0) / self.loss_scale


class Strategy:
    """Training on one device. Subclasses spread it over several.

    It is set up in three stages: `place` takes each layer as it is loaded, `start` takes the whole model, and
    `finish_setup` follows the probe.
    """

    name: ClassVar[str] = "one device"
    shards_weights = False

    def __init__(self, spec: StrategySpec, world: World) -> None:
        self._spec, self._world = spec, world

    def place(self, layer: nn.Module) -> None:
        """Shards a layer, if this strategy shards weights, so that no process ever holds them all."""

    def start(self, loss: LossModule, make_optimizer: MakeOptimizer) -> None:
        self.loss = loss
        self.optimizer = make_optimizer(loss.scorer.model)
        self._module: nn.Module = loss

    def finish_setup(self) -> None:
        """Add the wrappers, such as DDP, that must not see the probe's passes."""

    def close(self) -> None:
        """Release whatever would keep the model in memory after this object is gone."""

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        """The weights that train, by name. A tied weight appears once."""
        return {name: weight for name, weight in self.loss.scorer.model.named_parameters() if weight.requires_grad}

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        """Adds the gradient of `scale` times the summed loss. Returns the summed loss and metrics, unscaled."""
        sums = self._module(units)
        (sums[0] * (scale * self._world.size)).backward()  # every engine averages over processes, and a sum is wanted
        return sums.detach()

    def score(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        """Run the loss module without dropout and without gradients."""
        with self._evaluating():
            return self.loss(units, each_token=each_token)

    @property
    def why_no_trial_gradients(self) -> str | None:
        """Why a probe must not take gradients, if it must not."""
        # A pass that is not checkpointed keeps every expert's sum with its adapter.
        return "With LoRA on experts" if any(map(merges_adapter, self.loss.modules())) else None

    @contextmanager
    def trial(self) -> Iterator[TokenLosses]:
        """Yield a loss function for the probe, without dropout. Gradients may be taken in the block, but not kept."""
        has_gradients = torch.is_grad_enabled()
        with self._evaluating(), torch.set_grad_enabled(has_gradients):
            yield lambda segments: self.loss([(segment,) for segment in segments], each_token=True)

    def update(self, learning_rate: float, rescaling: Rescaling) -> float:
        """Takes an optimizer step, unless the gradient is not finite. Returns the gradient's norm before clipping."""
        gradients = self._gradients()
        norm = self._norm(gradients)
        if math.isfinite(norm):
            if (factor := rescaling.factor(norm)) != 1:
                pytorch.multiply_all(gradients, factor)
            self._set_rate(learning_rate)
            self.optimizer.step()
        self.optimizer.zero_grad()
        return norm / rescaling.loss_scale

    def state(self) -> Iterator[Piece]:
        """This process's part of the trained weights and the optimizer's state."""
        for name, weight in self.trained.items() if self._world.is_main else ():
            yield Piece(f"weights/{name}", weight.detach())
            for key, tensor in optimizer_tensors(self.optimizer.state.get(weight, {})):
                yield Piece(f"optimizer/{name}/{key}", tensor)

    def restore(self, saved: StateReader) -> None:
        self.restore_weights(saved)
        restore_optimizer(self.optimizer, self.trained, saved, lambda name, weight: self._read(saved, name, weight))

    @torch.no_grad()
    def restore_weights(self, saved: StateReader) -> None:
        saved.require_weights({name: weight.shape for name, weight in self.trained.items()})
        for name, weight in self.trained.items():
            weight.copy_(self._read(saved, f"weights/{name}", weight))

    @torch.no_grad()
    def zero(self, weight: nn.Parameter) -> None:
        """Set a trained weight to zero, in every copy that is kept of it."""
        weight.zero_()

    def whole(self, weight: Tensor) -> Tensor:
        """Gather one weight in full. Every process must ask for the same ones, in the same order."""
        return weight.detach()

    def _read(self, saved: StateReader, name: str, weight: nn.Parameter) -> Tensor:
        """A saved tensor, in the form in which this process holds `weight`."""
        return saved.read(name)

    def _gradients(self) -> list[Tensor]:
        groups = self.optimizer.param_groups
        return [weight.grad for group in groups for weight in group["params"] if weight.grad is not None]

    def _norm(self, gradients: list[Tensor]) -> float:
        return float(nn.utils.get_total_norm(gradients))

    def _set_rate(self, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_factor"]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self._module.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self._module.train()
