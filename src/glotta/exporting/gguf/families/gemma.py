"""Gemma 3 and Gemma 4, in which sliding and full attention layers each have a rope of their own."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import ROPE_INIT_FUNCTIONS, PreTrainedConfig

from glotta.exporting.gguf.families.base import Family, Metadata

_SLIDING = "sliding_attention"
_FULL = "full_attention"
_USUAL_PERIOD = 6  # of Gemma 3's full attention layers
_LAYERS_OF_27B = 62


class _Gemma(Family):
    fixed: ClassVar[dict[str, Any]] = {"hidden_activation": "gelu_pytorch_tanh", "attention_bias": False}
    ollama_rule = "gemma"

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        yield from self.rope_obstacles(self.config.rope_parameters[_SLIDING], ("default",))
        if self.config.use_bidirectional_attention in (True, "all"):
            yield "its attention is bidirectional"

    def metadata(self) -> Metadata:
        sliding_base = float(self.config.rope_parameters[_SLIDING]["rope_theta"])
        return super().metadata() | {
            "attention.sliding_window": self.config.sliding_window,
            "final_logit_softcapping": float(self.config.final_logit_softcapping or 0),
            "rope.freq_base_swa": sliding_base,
            "rope.local.freq_base": sliding_base,  # Ollama's name for it
        }

    @property
    def rope(self) -> dict[str, Any]:
        return self.config.rope_parameters[_FULL]


class Gemma3(_Gemma):
    name = "gemma3"
    fixed: ClassVar[dict[str, Any]] = _Gemma.fixed | {"attn_logit_softcapping": None}
    rope_types = ("default", "linear")

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        if self.period_of(_FULL) is None:
            yield "its full attention layers are not evenly spaced, as llama.cpp takes them to be"

    def metadata(self) -> Metadata:
        return super().metadata() | {"attention.sliding_window_pattern": self.period_of(_FULL) or 0}

    def converted(self, name: str, weight: Tensor) -> Tensor:
        if not name.endswith("norm.weight"):
            return weight
        return (weight + 1) * (self._query_correction if ".q_norm." in name else 1)

    def warnings(self) -> Iterator[str]:
        usual = [_SLIDING if place % _USUAL_PERIOD else _FULL for place in range(1, len(self.config.layer_types) + 1)]
        if self.config.layer_types != usual:
            yield "Ollama will compute another model: it gives full attention to every sixth layer of a Gemma 3."

    @property
    def _query_correction(self) -> float:
        """What makes up for llama.cpp's scale of attention, which it chooses by the number of layers."""
        config = self.config
        is_27b = config.num_hidden_layers == _LAYERS_OF_27B
        assumed = config.hidden_size // config.num_attention_heads if is_27b else self.head_size
        return math.sqrt(assumed / config.query_pre_attn_scalar)


class Gemma4(_Gemma):
    """Its layers differ in head size and width. The last may reuse earlier keys, and all may have experts."""

    name = "gemma4"
    rope_types = ("default", "proportional")
    renamed: ClassVar[dict[str, list[str]]] = {
        "router.scale": ["ffn_gate_inp.scale"],
        "router.per_expert_scale": ["ffn_down_exps.scale"],
    }

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        config, own = self.config, self.config.layer_types[: self._first_sharing]
        if _SLIDING not in own:
            yield "it has no sliding attention layer, which llama.cpp's gemma4 needs"
        if config.num_kv_shared_layers and own[-2:] != [_SLIDING, _FULL]:
            yield "its shared keys are not those of a sliding and then a full layer, as llama.cpp takes them to be"
        if config.hidden_size_per_layer_input and config.vocab_size_per_layer_input != config.vocab_size:
            yield "its vocab_size_per_layer_input is not its vocab_size, as llama.cpp takes it to be"

    def metadata(self) -> Metadata:
        config, sliding_head = self.config, self._layer(_SLIDING).head_dim
        metadata = super().metadata() | {
            "attention.sliding_window_pattern": [kind == _SLIDING for kind in config.layer_types],
            "attention.shared_kv_layers": config.num_kv_shared_layers,
            "attention.key_length_swa": sliding_head,
            "attention.value_length_swa": sliding_head,
            "rope.dimension_count_swa": sliding_head,
            "embedding_length_per_layer_input": config.hidden_size_per_layer_input or 0,
        }
        if not config.enable_moe_block:
            return metadata
        return metadata | {
            "expert_count": config.num_experts,
            "expert_used_count": config.top_k_experts,
            "expert_feed_forward_length": config.moe_intermediate_size,
        }

    def extra_tensors(self) -> dict[str, Tensor]:
        if self.rope["rope_type"] == "default":
            return {"rope_freqs.weight": torch.ones(self.head_size // 2)}
        frequencies, _ = ROPE_INIT_FUNCTIONS["proportional"](self.config, layer_type=_FULL)
        return {"rope_freqs.weight": self.slowdowns(frequencies)}

    def ollama_renderer(self, prompt: str) -> list[str]:
        if "<|turn>model\n" not in prompt:
            return []
        size = "large" if prompt.endswith("<channel|>") else "small"  # the large ones write out an empty thought
        # With its usual parser Ollama turns thinking on, which the template does only when it is asked to.
        return [f"RENDERER gemma4-{size}", f"PARSER gemma4{'' if '<|think|>' in prompt else '-no-thinking'}"]

    @property
    def head_size(self) -> int:
        return self._layer(_FULL).head_dim

    @property
    def rotary_size(self) -> int:
        return self.head_size  # the pairs that do not rotate get a frequency of 0

    @property
    def key_heads(self) -> list[int]:
        return [self._layer(kind).num_key_value_heads for kind in self.config.layer_types]

    @property
    def mlp_width(self) -> list[int]:
        width, widening = self.config.intermediate_size, 2 if self.config.use_double_wide_mlp else 1
        return [width] * self._first_sharing + [width * widening] * self.config.num_kv_shared_layers

    @property
    def _first_sharing(self) -> int:
        return self.config.num_hidden_layers - self.config.num_kv_shared_layers

    def _layer(self, kind: str) -> PreTrainedConfig:
        return self.config.per_layer_config[self.config.layer_types.index(kind)]
