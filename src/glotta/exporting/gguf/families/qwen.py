"""Qwen 2, Qwen 3, and Qwen 3.5, in which most layers have a gated delta rule in place of attention."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from glotta.exporting.gguf.families.base import Family, Metadata


class Qwen2(Family):
    name = "qwen2"
    ignores_window = True

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        yield from self.head_size_obstacles()


class Qwen3(Family):
    name = "qwen3"
    fixed: ClassVar[dict[str, Any]] = Family.fixed | {"attention_bias": False}
    ignores_window = True
    ollama_rule = "qwen2"


class Qwen35(Qwen3):
    name = "qwen35"
    rope_types = ("default", "yarn")
    rope_settings = ("partial_rotary_factor", "mrope_section", "mrope_interleaved")
    renamed: ClassVar[dict[str, list[str]]] = {"linear_attn.A_log": ["ssm_a"], "linear_attn.dt_bias": ["ssm_dt.bias"]}

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        if self.period_of("full_attention") is None:
            yield "its full attention layers are not evenly spaced, as llama.cpp takes them to be"
        if self.config.linear_key_head_dim != self.config.linear_value_head_dim:
            yield "its linear_key_head_dim is not its linear_value_head_dim, as llama.cpp takes it to be"

    def metadata(self) -> Metadata:
        config, pairs = self.config, self.rotary_size // 2
        return super().metadata() | {
            "full_attention_interval": self.period_of("full_attention") or 0,
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "ssm.state_size": config.linear_key_head_dim,
            "ssm.group_count": config.linear_num_key_heads,
            "ssm.time_step_rank": config.linear_num_value_heads,
            "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
            # Time, height and width take the rotary pairs in turn. In text all three are the position.
            "rope.dimension_sections": [*(len(range(axis, pairs, 3)) for axis in range(3)), 0],
            "rope.mrope_interleaved": True,  # this and the next are for Ollama
            "ssm.v_head_reordered": True,
        }

    def converted(self, name: str, weight: Tensor) -> Tensor:
        if ".linear_attn." not in name:
            return weight + 1 if name.endswith("norm.weight") else weight
        match name.partition(".linear_attn.")[2].removesuffix(".weight"):
            case "in_proj_qkv":
                return self._with_values_tiled(weight)
            case "conv1d":
                return self._with_values_tiled(weight.squeeze(1))
            case "in_proj_z" | "in_proj_a" | "in_proj_b" | "dt_bias":
                return self._tiled(weight)
            case "A_log":
                return -self._tiled(weight).exp()
            case "out_proj":
                return self._tiled(weight.T).T
        return weight

    def _with_values_tiled(self, rows: Tensor) -> Tensor:
        """For rows that hold queries, keys and values, in that order."""
        first_value = 2 * self.config.linear_num_key_heads * self.config.linear_key_head_dim
        return torch.cat([rows[:first_value], self._tiled(rows[first_value:])])

    def _tiled(self, rows: Tensor) -> Tensor:
        """Reorder value heads. In transformers those of one key head are adjacent, and in llama.cpp they take turns."""
        keys, values = self.config.linear_num_key_heads, self.config.linear_num_value_heads
        return rows.unflatten(0, (keys, values // keys, -1)).transpose(0, 1).reshape(rows.shape)


class Qwen35Experts(Qwen35):
    name = "qwen35moe"
    renamed: ClassVar[dict[str, list[str]]] = Qwen35.renamed | {
        "mlp.experts.gate_up_proj": ["ffn_gate_exps.weight", "ffn_up_exps.weight"]  # Ollama crashes on the fused one
    }

    def metadata(self) -> Metadata:
        return super().metadata() | {
            "expert_count": self.config.num_experts,
            "expert_used_count": self.config.num_experts_per_tok,
            "expert_feed_forward_length": self.config.moe_intermediate_size,
            "expert_shared_feed_forward_length": self.config.shared_expert_intermediate_size,
        }

    def converted(self, name: str, weight: Tensor) -> Tensor:
        return weight.squeeze(0) if ".shared_expert_gate." in name else super().converted(name, weight)

    @property
    def mlp_width(self) -> int:
        return self.config.shared_expert_intermediate_size
