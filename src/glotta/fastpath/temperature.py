"""Attention temperature by each token's position in its own sequence.

Llama 4 sharpens attention every 8,192 positions, and counts them from the start of the row. A packed row may be that
long where no example is, and the probe's rows are too short to show it.
"""

from typing import Any

import torch
from torch import nn

from glotta.fastpath.fusing import overlay
from glotta.model import Model


class _OwnTemperature(nn.Module):
    """Mixin that switches a layer's own scaling of the queries off, and has packed attention do it."""

    attn_scale: float
    floor_scale: int

    def forward(self, *arguments: Any, **options: Any) -> Any:
        if "packing" not in options:
            return super().forward(*arguments, **options)
        steps = (options["packing"].positions + 1) // self.floor_scale
        self.attn_temperature_tuning = False
        try:
            return super().forward(*arguments, **options, query_scales=1 + self.attn_scale * torch.log1p(steps))
        finally:
            self.attn_temperature_tuning = True


def set_own_temperature(model: Model, is_packed: bool) -> None:
    tuned = [module for module in model.modules() if vars(module).get("attn_temperature_tuning")]
    overlay(_OwnTemperature, model, [module for module in tuned if is_packed and not module.use_rope])
