"""Phi 3 and Phi 4, whose fused projections llama.cpp takes as they are."""

from collections.abc import Iterator

import torch
from torch import Tensor
from transformers import ROPE_INIT_FUNCTIONS

from glotta.exporting.gguf.families.base import Family, Metadata
from glotta.exporting.gguf.llama_cpp import PROBE_CONTEXT


class Phi3(Family):
    name = "phi3"
    rope_types = ("default", "longrope")
    rope_settings = ("partial_rotary_factor", "original_max_position_embeddings")
    ignores_window = True

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        yield from self.head_size_obstacles()
        if self._short_context and self._short_context < PROBE_CONTEXT:
            yield f"its LongRoPE changes factors after {self._short_context} tokens, too few to verify in llama.cpp"

    def metadata(self) -> Metadata:
        metadata = super().metadata() | {"attention.sliding_window": 0}  # older builds require the key
        if not self._short_context:
            return metadata
        _, attention_factor = ROPE_INIT_FUNCTIONS["longrope"](self.config)
        return metadata | {
            "rope.scaling.original_context_length": self._short_context,
            "rope.scaling.attn_factor": float(attention_factor),
        }

    def extra_tensors(self) -> dict[str, Tensor]:
        kinds = ("short", "long") if self._short_context else ()
        return {f"rope_factors_{kind}.weight": torch.tensor(self.rope[f"{kind}_factor"]).float() for kind in kinds}

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if short := self._short_context:
            yield (
                f"llama.cpp and Ollama use LongRoPE's long factors whenever their context is above {short} tokens, "
                f"and transformers only for a text that long. For shorter texts, pass -c {short} or set num_ctx."
            )

    @property
    def _short_context(self) -> int | None:
        """Under LongRoPE, the length up to which the short factors apply."""
        return self.rope["original_max_position_embeddings"] if self.rope["rope_type"] == "longrope" else None
