"""Llama, and Mistral's models, which have its layout."""

from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor
from transformers import ROPE_INIT_FUNCTIONS

from glotta.exporting.gguf.families.base import Family, Metadata


class Llama(Family):
    name = "llama"
    rope_types: ClassVar[tuple[str, ...]] = (*Family.rope_types, "llama3")

    def converted(self, name: str, weight: Tensor) -> Tensor:
        return _interleaved(weight, self.head_size) if ".q_proj." in name or ".k_proj." in name else weight

    def extra_tensors(self) -> dict[str, Tensor]:
        if self.rope["rope_type"] != "llama3":
            return {}
        frequencies, _ = ROPE_INIT_FUNCTIONS["llama3"](self.config)
        return {"rope_freqs.weight": self.slowdowns(frequencies)}


class Mistral(Llama):
    ignores_window = True


class Ministral3(Mistral):
    """It can leave out YaRN's scaling of attention, and instead scales queries up with their position."""

    name = "mistral3"
    rope_types = ("yarn",)
    rope_settings = ("mscale", "mscale_all_dim", "llama_4_scaling_beta", "max_position_embeddings")
    ollama_rule = "tekken"

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        if self._attention_divisor and self.rope["mscale"] != 1:
            yield f"its rope setting mscale={self.rope['mscale']} does not carry over to llama.cpp"

    def metadata(self) -> Metadata:
        growth = float(self.rope.get("llama_4_scaling_beta") or 0)
        for_ollama: Metadata = {"rope.scaling_beta": growth}
        if self._attention_divisor:
            for_ollama |= {"rope.scaling.mscale": 1.0, "rope.scaling.mscale_all_dim": self._attention_divisor}
        own = {"rope.scaling.yarn_log_multiplier": self._attention_divisor, "attention.temperature_scale": growth}
        return super().metadata() | own | for_ollama

    @property
    def _attention_divisor(self) -> float:
        """`mscale_all_dim`, which transformers heeds only beside an `mscale`."""
        return float(self.rope.get("mscale_all_dim") or 0) if self.rope.get("mscale") else 0.0


def _interleaved(rows: Tensor, head_size: int) -> Tensor:
    """Permute the rows of a query or key projection into llama.cpp's RoPE layout.

    transformers pairs each row of a head's first half with one of its second half. llama.cpp pairs adjacent rows.
    """
    return rows.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).reshape(rows.shape)
