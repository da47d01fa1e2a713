"""Puts the fused LoRA kernel under peft's layers, on one model instance. Names and saved files stay peft's."""

from typing import Any

from peft.tuners import lora
from torch import Tensor, nn

from glotta.kernels.lora import fused_lora
from glotta.model.loading import Model


class FusedLoraLinear(lora.Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.disable_adapters or self.merged:
            return super().forward(x, *args, **kwargs)
        base, (adapter,) = self.base_layer, self.active_adapters
        a, b = self.lora_A[adapter].weight, self.lora_B[adapter].weight
        return fused_lora(x, base.weight, base.bias, a, b, self.scaling[adapter])


def fusable_layers(model: Model) -> list[lora.Linear]:
    """Plain LoRA without dropout, on plain frozen layers."""
    return [
        layer
        for layer in model.modules()
        if type(layer) in (lora.Linear, FusedLoraLinear)
        and type(layer.base_layer) is nn.Linear
        and not any(weight.requires_grad for weight in layer.base_layer.parameters())
        and not layer.lora_variant
        and len(layer.active_adapters) == 1
        and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
        and all(b.bias is None for b in layer.lora_B.values())
    ]


def set_fused(model: Model, fused: bool) -> None:
    for layer in fusable_layers(model):
        layer.__class__ = FusedLoraLinear if fused else lora.Linear
