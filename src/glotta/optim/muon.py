"""Muon for the matrices inside the layers, and AdamW for all else.

An update is scaled to the size of AdamW's (Liu et al., 2025), so that one rate and one weight decay serve both.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.adamw import adamw

from glotta.hardware import World
from glotta.kernels import orthogonalized

_FIRST_MOMENTUM = 0.7
_MOMENTUM = 0.95  # after the warm-up
_MOMENTUM_WARMUP_STEPS = 300
_ADAMW_RMS = 0.2  # the typical RMS of an AdamW update, which Muon's is scaled to
_STACKED_WEIGHTS = 1 << 24  # small matrices are quicker together, and large ones must fit.

_Stack = list[dict[str, Any]]  # parameter groups whose matrices have one shape


def momentum_at(step: float) -> float:
    """The momentum at a step. It warms up from a low value, since early gradients go stale within a few steps."""
    return _FIRST_MOMENTUM + (_MOMENTUM - _FIRST_MOMENTUM) * min(1, step / _MOMENTUM_WARMUP_STEPS)


class Muon(torch.optim.Optimizer):
    """Muon for the parameter groups that have a `matrix` shape, and AdamW for the others.

    Such a group holds one weight, whole or sharded, as the strategy keeps it.

    `torch.optim.Muon` takes only whole two-dimensional weights, and computes in bf16 even where that is emulated.
    """

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, betas: tuple[float, float], world: World, dtype: torch.dtype
    ) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "matrix": None, "fused": True})
        self._world, self._dtype = world, dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        stacks = list(self._stacks())
        momentum = momentum_at(self._steps_taken(stacks[0][0]) + 1 if stacks else 0)
        for group in self.param_groups:
            if group["matrix"] is None:
                self._adamw(group)
        for first in range(0, len(stacks), self._world.size):
            for groups, updates in self._updates(stacks[first : first + self._world.size], momentum):
                for group, update in zip(groups, updates, strict=True):
                    (weight,), shape = group["params"], group["matrix"]
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    size = _ADAMW_RMS * max(shape[-2:]) ** 0.5
                    weight.add_(self._part_of(update, weight), alpha=-group["lr"] * size)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for weight, state in self.state.items():
            state["step"] = state["step"].to(weight.device)

    def _adamw(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self._state_of(weight, "exp_avg", "exp_avg_sq") for weight in weights]
        first, second, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        settings = {"lr": group["lr"], "weight_decay": group["weight_decay"], "eps": 1e-8}
        settings |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
        adamw(weights, [weight.grad for weight in weights], first, second, [], steps, fused=True, **settings)

    def _stacks(self) -> Iterator[_Stack]:
        """Batch the matrix groups that have gradients by shape, for orthogonalizing together."""
        alike = defaultdict(list)
        for group in self.param_groups:
            if group["matrix"] is not None and any(weight.grad is not None for weight in group["params"]):
                alike[group["matrix"]].append(group)
        for shape, groups in alike.items():
            count = min(math.ceil(len(groups) / self._world.size), max(1, _STACKED_WEIGHTS // shape.numel()))
            yield from (groups[first : first + count] for first in range(0, len(groups), count))

    def _steps_taken(self, group: dict[str, Any]) -> float:
        """The group's step count, read from its state because a checkpoint holds that.

        Reading it does not stall: the gradient's norm has just synchronized the device.
        """
        return float(self._state_of(group["params"][0], "exp_avg")["step"])

    def _direction(self, group: dict[str, Any], momentum: float) -> Tensor:
        """Update the momentum, and return the unsharded Nesterov direction as a stack of matrices.

        A layer's experts give several.
        """
        (weight,), shape = group["params"], group["matrix"]
        state = self._state_of(weight, "exp_avg")
        state["step"] += 1
        part = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - momentum), momentum)
        if isinstance(part, DTensor):
            part = part.full_tensor()
        elif part.shape != shape:  # DeepSpeed flattens a group, pads it, and gives each process an equal part
            part = self._gathered(part.to(self._world.device))[: shape.numel()]
        return part.reshape(-1, *shape[-2:])

    def _updates(self, stacks: list[_Stack], momentum: float) -> Iterator[tuple[_Stack, Tensor]]:
        """Yield each stack with its orthogonalized updates.

        Each process computes one stack and broadcasts it. It holds that and one other, however many processes there
        are.
        """
        world = self._world
        for rank, groups in enumerate(stacks):
            directions = [self._direction(group, momentum) for group in groups]
            if rank == world.rank:
                own = torch.cat(directions)
            del directions
        if world.rank < len(stacks):
            own = orthogonalized(own, self._dtype).contiguous()
        for rank, groups in enumerate(stacks):
            shape = len(groups), *groups[0]["matrix"]
            updates = (
                own.view(shape) if rank == world.rank else torch.empty(shape, dtype=self._dtype, device=world.device)
            )
            if world.size > 1:
                dist.broadcast(updates, rank)
            yield groups, updates

    def _part_of(self, whole: Tensor, like: Tensor) -> Tensor:
        """This process's shard of `whole`, laid out as `like` is."""
        if isinstance(like, DTensor):
            return distribute_tensor(whole.to(like.dtype), like.device_mesh, like.placements, src_data_rank=None)
        if like.shape == whole.shape:
            return whole
        padded = F.pad(whole.flatten(), (0, len(like) * self._world.size - whole.numel()))
        return padded.chunk(self._world.size)[self._world.rank].to(like.device)

    def _gathered(self, part: Tensor) -> Tensor:
        parts = part.new_empty(self._world.size, *part.shape)
        dist.all_gather(list(parts), part.contiguous())
        return parts.flatten(0, 1)

    def _state_of(self, weight: Tensor, *moments: str) -> dict[str, Tensor]:
        if not self.state[weight]:
            self.state[weight] = {key: torch.zeros_like(weight) for key in moments}
            self.state[weight]["step"] = torch.zeros((), device=weight.device)
        return self.state[weight]
