"""A transformers config in llama.cpp's terms."""

from dataclasses import dataclass

from gguf import GGUFWriter, RopeScalingType
from transformers import PreTrainedConfig

from glotta.console import log
from glotta.exporting.gguf.refusal import Unsupported

_FAMILIES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}
# The settings that carry over, for each kind of rope scaling.
_ROPE_SETTINGS = {
    "default": set(),
    "linear": {"factor"},
    "yarn": {"factor", "original_max_position_embeddings"},
    "llama3": {"factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"},
}
_NEUTRAL_ROPE = {"partial_rotary_factor": 1, "beta_fast": 32, "beta_slow": 1, "truncate": True}


@dataclass(frozen=True)
class Architecture:
    family: str
    config: PreTrainedConfig
    context: int

    @classmethod
    def of(cls, config: PreTrainedConfig, name: str) -> "Architecture":
        if config.model_type not in _FAMILIES:
            raise Unsupported(name, f"it is a {config.model_type}, and glotta converts {', '.join(_FAMILIES)}")
        architecture = cls(_FAMILIES[config.model_type], config, _exact_context(config))
        if obstacle := architecture._obstacle():
            raise Unsupported(name, obstacle)
        return architecture

    @property
    def head_size(self) -> int:
        return getattr(self.config, "head_dim", None) or self.config.hidden_size // self.config.num_attention_heads

    @property
    def rope_type(self) -> str:
        return self.config.rope_parameters["rope_type"]

    def write(self, writer: GGUFWriter) -> None:
        config, rope = self.config, self.config.rope_parameters
        writer.add_context_length(self.context)
        writer.add_embedding_length(config.hidden_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(rope["rope_theta"])
        if self.rope_type in ("linear", "yarn"):  # Llama 3's scaling is a tensor
            writer.add_rope_scaling_type(RopeScalingType(self.rope_type))
            writer.add_rope_scaling_factor(rope["factor"])
        if self.rope_type == "yarn":
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])

    def _obstacle(self) -> str | None:
        """Why llama.cpp cannot run this config, or None if it can."""
        config = self.config
        if config.hidden_act != "silu":
            return f"its hidden_act is {config.hidden_act}, and llama.cpp would use silu"
        if self.family == "qwen2" and self.head_size * config.num_attention_heads != config.hidden_size:
            return "llama.cpp's qwen2 has no head_dim of its own"
        if self.family == "qwen3" and config.attention_bias:
            return "llama.cpp's qwen3 has no attention_bias"
        if self.rope_type not in _ROPE_SETTINGS or (self.rope_type == "llama3" and self.family != "llama"):
            return f'its rope scaling, "{self.rope_type}", does not carry over to llama.cpp\'s {self.family}'
        known = _ROPE_SETTINGS[self.rope_type] | {"rope_type", "type", "rope_theta"}
        for key, value in config.rope_parameters.items():
            if key not in known and value not in (None, _NEUTRAL_ROPE.get(key)):
                return f"its rope setting {key}={value} does not carry over to llama.cpp"
        return None


def _exact_context(config: PreTrainedConfig) -> int:
    """The context length to declare: the model's own, or its sliding window if that is shorter.

    llama.cpp gives these families no sliding window, so it computes the same model only within one.
    """
    window, positions = getattr(config, "sliding_window", None), config.max_position_embeddings
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    if config.model_type == "llama" or not (window and slides and window < positions):
        return positions
    log.warning("llama.cpp ignores this model's sliding window, so the context is set to its %d tokens.", window)
    return window
