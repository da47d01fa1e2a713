"""Runs the last feed-forward block only at positions with a target, since only the head reads its output."""

from torch import Tensor, nn

from glotta.fastpath.fusing import overlay
from glotta.model import Model, layers_of

_NAMES = ("mlp", "feed_forward", "block_sparse_moe", "shared_mlp")


class AtTargets(nn.Module):
    """Mixin that runs a feed-forward block at the positions in `rows`, and gives zeros elsewhere."""

    rows: Tensor  # set before each pass, and kept for a checkpoint that repeats it

    def forward(self, x_1TD: Tensor) -> Tensor | tuple[Tensor, ...]:
        if len(self.rows) == x_1TD.shape[1]:
            return super().forward(x_1TD)
        output = super().forward(x_1TD.index_select(1, self.rows))
        y, *routing = output if isinstance(output, tuple) else [output]  # experts may add their scores
        y_1TD = y.new_zeros(x_1TD.shape).index_copy_(1, self.rows, y.reshape(1, -1, x_1TD.shape[2]))
        return (y_1TD, *routing) if routing else y_1TD


def last_feed_forward(model: Model) -> nn.Module | None:
    """The last layer's feed-forward block, by its usual names. The probe verifies that it can be trimmed."""
    parts = (part for layer in layers_of(model)[-1:] for part in layer.named_children())
    return next((module for name, module in parts if name in _NAMES), None)


def set_at_targets(model: Model, trimmed: bool) -> list[AtTargets]:
    """Turn trimming of the last feed-forward on or off. Returns the module that now needs `rows` set, if any."""
    overlay(AtTargets, model, [module] if trimmed and (module := last_feed_forward(model)) is not None else [])
    return [module for module in model.modules() if isinstance(module, AtTargets)]
