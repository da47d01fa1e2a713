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
    per_token_and_layer: int  # bytes of activations
    per_checkpoint: int  # the same, for a layer that is recomputed
    layers: int

    def per_token(self, *, checkpointing: bool) -> int:
        if checkpointing:
            return self.layers * self.per_checkpoint + 2 * self.per_token_and_layer
        return self.layers * self.per_token_and_layer


def footprint(skeleton: PreTrainedModel, compute_bytes: int) -> Footprint:
    fixed = sum(weight.nbytes * (4 if weight.requires_grad else 1) for weight in skeleton.parameters())
    config = skeleton.config.get_text_config()
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    per_layer = (12 * config.hidden_size + 4 * inner) * compute_bytes
    return Footprint(fixed, per_layer, 4 * config.hidden_size, config.num_hidden_layers)


def tokens_that_fit(needs: Footprint, device: torch.device, *, checkpointing: bool) -> int:
    return int(_USABLE_SHARE * memory_of(device) - needs.fixed) // needs.per_token(checkpointing=checkpointing)


def micro_batch_tokens(needs: Footprint, device: torch.device, *, checkpointing: bool) -> int:
    fitting = tokens_that_fit(needs, device, checkpointing=checkpointing)
    most = _CPU_MICRO_BATCH_TOKENS if device.type == "cpu" else _MOST_MICRO_BATCH_TOKENS
    return max(_LEAST_MICRO_BATCH_TOKENS, min(most, fitting // _LEAST_MICRO_BATCH_TOKENS * _LEAST_MICRO_BATCH_TOKENS))
