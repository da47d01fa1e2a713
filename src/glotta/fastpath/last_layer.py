"""Nothing reads the last feed-forward's output but the head, and so it is needed only where there is a target."""

from torch import Tensor, nn

from glotta.fastpath.fusing import overlay
from glotta.model import Model, layers_of


class AtTargets(nn.Module):
    rows: Tensor  # set before each pass, and kept for a checkpoint that repeats it

    def forward(self, x_1TD: Tensor) -> Tensor:
        if len(self.rows) == x_1TD.shape[1]:
            return super().forward(x_1TD)
        y_1RD = super().forward(x_1TD.index_select(1, self.rows))
        return y_1RD.new_zeros(x_1TD.shape).index_copy_(1, self.rows, y_1RD)


def last_feed_forward(model: Model) -> nn.Module | None:
    """By the name that nearly every decoder gives it. The probe finds out whether it is what it seems."""
    return next((getattr(layer, "mlp", None) for layer in layers_of(model)[-1:]), None)


def set_at_targets(model: Model, trimmed: bool) -> list[AtTargets]:
    """Returns the module that now needs its `rows`, if any."""
    overlay(AtTargets, model, [module] if trimmed and (module := last_feed_forward(model)) is not None else [])
    return [module for module in model.modules() if isinstance(module, AtTargets)]
