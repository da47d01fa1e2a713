"""How much memory a job takes, from the model's shape alone."""

from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from glotta.parallel.hardware import memory_of

_CPU_MICRO_BATCH_TOKENS = 1024  # beyond this a CPU gains no speed
_MOST_MICRO_BATCH_TOKENS = 16384
_LEAST_MICRO_BATCH_TOKENS = 256
_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Footprint:
    fixed: int  # bytes of weights, gradients and optimizer state
    per_token: int  # bytes of activations


def footprint(skeleton: PreTrainedModel, compute_bytes: int) -> Footprint:
    fixed = sum(weight.numel() * (16 if weight.requires_grad else compute_bytes) for weight in skeleton.parameters())
    config = skeleton.config.get_text_config()
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    per_layer = (12 * config.hidden_size + 4 * inner) * compute_bytes
    return Footprint(fixed, config.num_hidden_layers * per_layer)


def micro_batch_tokens(needs: Footprint, device: torch.device) -> int:
    fitting = int(_USABLE_SHARE * memory_of(device) - needs.fixed) // needs.per_token
    most = _CPU_MICRO_BATCH_TOKENS if device.type == "cpu" else _MOST_MICRO_BATCH_TOKENS
    return max(_LEAST_MICRO_BATCH_TOKENS, min(most, fitting // _LEAST_MICRO_BATCH_TOKENS * _LEAST_MICRO_BATCH_TOKENS))
