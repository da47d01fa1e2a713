"""What the families have in common: a decoder with RMS norms, rotary positions and a gated MLP."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor
from transformers import PreTrainedConfig

# Keys without the architecture's prefix. A value's Python type decides its type in the file.
Metadata: TypeAlias = dict[str, bool | int | float | str | list[int] | list[bool]]

# The settings that carry over, for each kind of rope.
_ROPE_SETTINGS = {
    "default": set(),
    "linear": {"factor"},
    "yarn": {"factor", "original_max_position_embeddings"},
    "llama3": {"factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"},
    "proportional": {"factor", "partial_rotary_factor"},
    "longrope": {"factor", "original_max_position_embeddings", "attention_factor", "short_factor", "long_factor"},
}
_NEUTRAL_ROPE = {"partial_rotary_factor": 1, "beta_fast": 32, "beta_slow": 1, "truncate": True}


@dataclass(frozen=True)
class Family:
    """A language model's config, as one of llama.cpp's architectures."""

    config: PreTrainedConfig

    name: ClassVar[str]  # of the architecture
    fixed: ClassVar[dict[str, Any]] = {"hidden_act": "silu"}  # settings for which llama.cpp knows only one value
    rope_types: ClassVar[tuple[str, ...]] = ("default", "linear", "yarn")
    rope_settings: ClassVar[tuple[str, ...]] = ()  # that carry over under any kind of rope
    # A layer's tensors that the gguf package cannot name. One with several names is cut into as many, by its rows.
    renamed: ClassVar[dict[str, list[str]]] = {}
    ignores_window: ClassVar[bool] = False  # whether llama.cpp lacks a sliding window that the config may have
    ollama_rule: ClassVar[str | None] = None  # if Ollama has code of its own for it: the splitting rule built into that

    def obstacles(self) -> Iterator[str]:
        """Why llama.cpp would compute another model, each as a clause."""
        for key, value in self.fixed.items():
            if (found := getattr(self.config, key, value)) != value:
                yield f"its {key} is {found}, and llama.cpp's {self.name} has only {value}"
        yield from self.rope_obstacles(self.rope, self.rope_types)

    def metadata(self) -> Metadata:
        return {
            "context_length": self.context,
            "embedding_length": self.config.hidden_size,
            "block_count": self.config.num_hidden_layers,
            "feed_forward_length": self.mlp_width,
            "attention.head_count": self.config.num_attention_heads,
            "attention.head_count_kv": self.key_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": float(self.config.rms_norm_eps),
            "rope.dimension_count": self.rotary_size,
            "rope.freq_base": float(self.rope["rope_theta"]),
        } | self._rope_scaling()

    def converted(self, name: str, weight: Tensor) -> Tensor:
        """A weight of transformers' in llama.cpp's layout. It is also called on meta tensors, for the shape."""
        return weight

    def extra_tensors(self) -> dict[str, Tensor]:
        """The tensors that llama.cpp wants and transformers computes, by their GGUF names."""
        return {}

    def warnings(self) -> Iterator[str]:
        """Where llama.cpp or Ollama will differ from transformers."""
        if (window := self.context) < self.config.max_position_embeddings:
            yield f"llama.cpp ignores this model's sliding window, so the context is set to its {window} tokens."

    def ollama_renderer(self, prompt: str) -> list[str] | None:
        """If Ollama ignores a TEMPLATE for this family: the lines that choose its own code for a prompt like this one.

        They are empty if it has none.
        """
        return None

    @property
    def context(self) -> int:
        """The context length to declare: the model's own, or a sliding window that llama.cpp would ignore."""
        window, positions = getattr(self.config, "sliding_window", None), self.config.max_position_embeddings
        slides = "sliding_attention" in (getattr(self.config, "layer_types", None) or ["sliding_attention"])
        return min(window, positions) if self.ignores_window and window and slides else positions

    @property
    def head_size(self) -> int:
        return getattr(self.config, "head_dim", None) or self.config.hidden_size // self.config.num_attention_heads

    @property
    def key_heads(self) -> int | list[int]:
        return self.config.num_key_value_heads

    @property
    def mlp_width(self) -> int | list[int]:
        return self.config.intermediate_size

    @property
    def rope(self) -> dict[str, Any]:
        return self.config.rope_parameters

    @property
    def rotary_size(self) -> int:
        return int(self.head_size * self.rope.get("partial_rotary_factor", 1))

    def rope_obstacles(self, rope: dict[str, Any], types: tuple[str, ...]) -> Iterator[str]:
        if (kind := rope["rope_type"]) not in types:
            yield f'its rope scaling, "{kind}", does not carry over to llama.cpp\'s {self.name}'
            return
        known = {"rope_type", "type", "rope_theta", *_ROPE_SETTINGS[kind], *self.rope_settings}
        for key, value in rope.items():
            if key not in known and value not in (None, _NEUTRAL_ROPE.get(key)):
                yield f"its rope setting {key}={value} does not carry over to llama.cpp"

    def head_size_obstacles(self) -> Iterator[str]:
        """For an architecture that takes the heads to divide the hidden size."""
        if self.head_size * self.config.num_attention_heads != self.config.hidden_size:
            yield f"llama.cpp's {self.name} has no head_dim of its own"

    def period_of(self, layer_type: str) -> int | None:
        """n, if every nth layer and no other is of this type."""
        types = self.config.layer_types
        period = [*types, layer_type].index(layer_type) + 1
        is_regular = all((kind == layer_type) == (place % period == 0) for place, kind in enumerate(types, start=1))
        return period if is_regular else None

    def slowdowns(self, frequencies: Tensor) -> Tensor:
        """By how much these rotary frequencies are below the unscaled ones, which is how llama.cpp stores them."""
        unscaled = self.rope["rope_theta"] ** -(torch.arange(0, self.rotary_size, 2) / self.rotary_size)
        return (unscaled / frequencies).clamp(max=1e30)  # a frequency of 0 does not rotate

    def _rope_scaling(self) -> Metadata:
        rope = self.rope
        if rope["rope_type"] not in ("linear", "yarn"):
            return {}
        original = rope.get("original_max_position_embeddings")
        factor = rope["factor"] or self.config.max_position_embeddings / original
        scaling: Metadata = {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": float(factor)}
        return scaling | ({"rope.scaling.original_context_length": original} if original else {})
