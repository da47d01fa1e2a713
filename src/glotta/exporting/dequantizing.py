"""The base that a QLoRA adapter was trained on, in ordinary weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.model.layers import layers_of
from glotta.model.quantization import quantizable, quantize


@torch.no_grad()
def round_as_trained(model: PreTrainedModel, kind: str, frozen_type: torch.dtype) -> None:
    """An adapter learns around its base's rounding errors, so merged into the exact base it is another model."""
    for layer in layers_of(model.requires_grad_(False)):
        for linear in quantizable(layer).values():
            # Training narrows the weights first, which decides to which side some of them round.
            holder = nn.Sequential(copy.deepcopy(linear).to(frozen_type))
            quantize(holder, kind, frozen_type, torch.device("cpu"))
            restored = _dequantized(holder[0].weight, kind)
            linear.weight.copy_(restored.T if isinstance(linear, Conv1D) else restored)


def _dequantized(weight: Any, kind: str) -> Tensor:
    from bitsandbytes.functional import dequantize_4bit

    if kind == "nf4":
        return dequantize_4bit(weight.data, weight.quant_state)
    return weight.data * weight.SCB[:, None] / 127
