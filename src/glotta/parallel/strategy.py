"""How gradients are computed and applied. This one does it on a single device."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from glotta.data.microbatches import MicroBatch
from glotta.objectives import Objective
from glotta.parallel.state import Piece, StateReader, optimizer_tensors, restore_optimizer

MakeOptimizer = Callable[[nn.Module], Optimizer]


class Strategy:
    def __init__(self, objective: Objective, make_optimizer: MakeOptimizer) -> None:
        self.objective = objective
        self.optimizer = make_optimizer(objective.scorer.model)

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        """By name. A tied weight appears once."""
        return {name: weight for name, weight in self.objective.scorer.model.named_parameters() if weight.requires_grad}

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        """Adds the gradient of `scale` times the summed loss, and returns that sum unscaled."""
        loss = self.objective(units)
        (loss * scale).backward()
        return loss.detach()

    def score(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        """The loss without dropout and without gradients."""
        self.objective.eval()
        try:
            with torch.no_grad():
                return self.objective(units, each_token=each_token)
        finally:
            self.objective.train()

    def gradient_norm(self) -> float:
        return float(nn.utils.get_total_norm(self._gradients()))

    def update(self, learning_rate: float, gradient_factor: float) -> None:
        if gradient_factor != 1:
            torch._foreach_mul_(self._gradients(), gradient_factor)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_factor"]
        self.optimizer.step()
        self.discard_gradients()

    def discard_gradients(self) -> None:
        self.optimizer.zero_grad(set_to_none=True)

    def state(self) -> Iterator[Piece]:
        """This process's share of the trained weights and the optimizer's state."""
        for name, weight in self.trained.items():
            yield Piece(f"weights/{name}", weight.detach())
            for key, tensor in optimizer_tensors(self.optimizer.state.get(weight, {})):
                yield Piece(f"optimizer/{name}/{key}", tensor)

    def restore(self, saved: StateReader) -> None:
        self.restore_weights(saved)
        restore_optimizer(self.optimizer, self.trained, saved, lambda key, weight: saved.read(key))

    @torch.no_grad()
    def restore_weights(self, saved: StateReader) -> None:
        saved.require_weights({name: weight.shape for name, weight in self.trained.items()})
        for name, weight in self.trained.items():
            weight.copy_(saved.read(f"weights/{name}"))

    def _gradients(self) -> list[Tensor]:
        groups = self.optimizer.param_groups
        return [weight.grad for group in groups for weight in group["params"] if weight.grad is not None]
