"""Swaps the fused LoRA kernel into peft's layers. Those that read the same input are computed together."""

from dataclasses import dataclass, field
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from glotta.fastpath.fusing import overlay, own_class
from glotta.kernels import NESTED_BLOCK, NF4_BLOCK, Projection, Storage, fused_lora
from glotta.model import Model

# The usual names of a module's children that read one input. Where they do not, each is computed for its own.
_SIBLINGS = ({"q_proj", "k_proj", "v_proj"}, {"query", "key", "value"}, {"gate_proj", "up_proj"}, {"w1", "w3"})
_WRAPPERS = ("Linear", "Linear4bit", "Linear8bitLt")  # peft's. Those of bitsandbytes exist only beside that library


@dataclass(eq=False)
class _Siblings:
    """Layers that are computed together. The first to be called leaves the others' outputs here."""

    layers: list[Any]
    storage: Storage
    backend: str
    input: Tensor | None = None
    waiting: dict[int, Tensor] = field(default_factory=dict)

    def output_of(self, index: int, x: Tensor) -> Tensor:
        if self.input is not x or index not in self.waiting:
            self.input, self.waiting = x, dict(enumerate(self._outputs(x)))
        y = self.waiting.pop(index)
        if not self.waiting:
            self.input = None
        return y

    def _outputs(self, x: Tensor) -> list[Tensor]:
        first, device = self.layers[0], x.device.type
        if self.storage == "dense":
            x = x.to(first.base_layer.weight.dtype)
        elif torch.is_autocast_enabled(device):
            x = x.to(torch.get_autocast_dtype(device))
        projections = [_projection(layer, self.storage) for layer in self.layers]
        return fused_lora(x, projections, self.storage, _dropout(first) if first.training else 0.0, self.backend)


class _FusedLora(nn.Module):
    """Mixin for peft's LoRA linear layer."""

    siblings: _Siblings
    place: int  # among them

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.disable_adapters or self.merged:
            return super().forward(x, *args, **kwargs)
        return self.siblings.output_of(self.place, x)


def fusable_layers(model: nn.Module) -> list[Any]:
    """The layers that the kernel supports: plain LoRA on a frozen linear layer that is dense, NF4 or int8."""
    return [
        layer
        for layer in model.modules()
        if isinstance(layer, lora.LoraLayer)
        and own_class(layer).__name__ in _WRAPPERS
        and storage_of(layer.base_layer)
        and not any(weight.requires_grad for weight in layer.base_layer.parameters())
        and not layer.lora_variant
        and layer.active_adapters == list(layer.lora_A)
        and len(layer.active_adapters) == 1
        and all(b.bias is None for b in layer.lora_B.values())
    ]


def set_fused_lora(model: Model, fused: bool, backend: str) -> None:
    overlay(_FusedLora, model, layers := fusable_layers(model) if fused else [])
    for parent in model.modules() if layers else ():
        groups: dict[tuple[Any, ...], _Siblings] = {}
        for name, layer in parent.named_children():
            if isinstance(layer, _FusedLora):
                storage = storage_of(layer.base_layer)
                assert storage
                kind = next((frozenset(names) for names in _SIBLINGS if name in names), name)
                key = kind, storage, _dropout(layer), layer.in_features
                layer.siblings = groups.setdefault(key, _Siblings([], storage, backend))
                layer.place = len(layer.siblings.layers)
                layer.siblings.layers.append(layer)


def storage_of(base: Any) -> Storage | None:
    """How a linear layer holds its matrix, or None if the kernel cannot read that."""
    if own_class(base) is nn.Linear:
        return "dense"
    if hasattr(base, "init_8bit_state"):
        if getattr(base.weight, "CB", None) is not None:
            base.init_8bit_state()  # as its first call would
        return None if base.state.has_fp16_weights else "int8"
    state = getattr(base, "quant_state", None)
    if state is None or (state.quant_type, state.blocksize) != ("nf4", NF4_BLOCK):
        return None
    return "nf4" if not state.nested else "nested-nf4" if state.state2.blocksize == NESTED_BLOCK else None


def stored_tensors(base: Any, storage: Storage) -> list[Tensor]:
    if storage == "dense":
        return [base.weight]
    if storage == "int8":
        return [base.weight, base.state.SCB]
    state = base.quant_state
    nested = [state.state2.absmax, state.state2.code, state.offset] if state.nested else []
    return [base.weight, state.absmax, *nested]


def _projection(layer: Any, storage: Storage) -> Projection:
    base, (adapter,) = layer.base_layer, layer.active_adapters
    a, b = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
    return Projection(stored_tensors(base, storage), base.bias, a, b, layer.scaling[adapter])


def _dropout(layer: Any) -> float:
    return getattr(layer.lora_dropout[layer.active_adapters[0]], "p", 0.0)
