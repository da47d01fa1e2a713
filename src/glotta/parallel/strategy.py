"""How gradients are computed, combined and applied. This class does it on one device, and the others refine it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from glotta.data import MicroBatch, Unit, divide
from glotta.fastpath import TokenLosses
from glotta.hardware import World
from glotta.objectives import Objective
from glotta.parallel.recomputing import merges_adapter
from glotta.parallel.state import Piece, StateReader, optimizer_tensors, restore_optimizer
from glotta.recipe import Train, decided

MakeOptimizer = Callable[[nn.Module], Optimizer]


@dataclass(frozen=True)
class Rescaling:
    """What is done to the gradient before the optimizer sees it."""

    loss_scale: float
    clip_norm: float

    def factor(self, scaled_norm: float) -> float:
        norm = scaled_norm / self.loss_scale
        return min(1.0, self.clip_norm / (norm + 1e-6) if self.clip_norm else 1.0) / self.loss_scale


class Strategy:
    """Built in two stages: `place` takes each layer as it is loaded, and `start` then takes the whole."""

    name: ClassVar[str] = "one device"
    can_fuse_lora = True
    shards_weights = False

    def __init__(self, world: World, train: Train) -> None:
        self.world, self.train = world, train

    def place(self, layer: nn.Module) -> None:
        """A strategy that shards weights does it here, so that no process ever holds them all."""

    def start(self, objective: Objective, make_optimizer: MakeOptimizer) -> None:
        self.objective = objective
        self.optimizer = make_optimizer(objective.scorer.model)
        self.module: nn.Module = objective

    def finish_setup(self) -> None:
        """Called once the probes have settled the path."""

    def close(self) -> None:
        """Lets go of whatever would keep the model in memory after this object has gone."""

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        """By name. A tied weight appears once."""
        return {name: weight for name, weight in self.objective.scorer.model.named_parameters() if weight.requires_grad}

    def micro_batches(self, units: list[Unit], *, are_own: bool = False) -> list[MicroBatch]:
        """This process's part of `units`, which are the same on every process unless they `are_own`.

        Every process gets equally many, so some may be empty.
        """
        path, world = self.objective.scorer.path, self.world
        # Where each segment is a pass of its own, equally many micro-batches must mean equally many passes.
        budget = 1 if path.layout == "alone" else decided(self.train.micro_batch_tokens)
        cut = partial(divide, units, budget, padded=path.layout != "packed", shared=path.shares_prefixes)
        if not are_own:
            return cut(world.size)[world.rank]
        (own,) = cut(1)
        return own + [[] for _ in range(max(world.gather(len(own))) - len(own))]

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        """Adds the gradient of `scale` times the summed loss, and returns that sum unscaled."""
        loss = self.module(units)
        (loss * (scale * self.world.size)).backward()  # every engine averages over processes, and a sum is wanted
        return loss.detach()

    def score(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        """The loss without dropout and without gradients."""
        with self._evaluating():
            return self.objective(units, each_token=each_token)

    @property
    def against_trial_gradients(self) -> str | None:
        """Why a probe must not take any. A pass that is not checkpointed keeps every expert's sum with its adapter."""
        return "With LoRA on experts" if any(map(merges_adapter, self.objective.modules())) else None

    @contextmanager
    def trial(self) -> Iterator[TokenLosses]:
        """For a probe: a forward pass without dropout, whose gradients may be taken inside the block but not kept."""
        has_gradients = torch.is_grad_enabled()
        with self._evaluating(), torch.set_grad_enabled(has_gradients):
            yield lambda segments: self.objective([(segment,) for segment in segments], each_token=True)

    def update(self, learning_rate: float, rescaling: Rescaling) -> float:
        """Returns the gradient's norm before clipping. If that is not finite, no weight changes."""
        gradients = self._gradients()
        norm = self._norm(gradients)
        if math.isfinite(norm):
            if (factor := rescaling.factor(norm)) != 1:
                torch._foreach_mul_(gradients, factor)
            self._set_rate(learning_rate)
            self.optimizer.step()
        self.optimizer.zero_grad()
        return norm / rescaling.loss_scale

    def state(self) -> Iterator[Piece]:
        """This process's part of the trained weights and the optimizer's state."""
        for name, weight in self.trained.items() if self.world.is_main else ():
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

    def whole(self, weight: Tensor) -> Tensor:
        """One weight in full. Every process must ask for the same ones, in the same order."""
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
        self.module.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.module.train()
