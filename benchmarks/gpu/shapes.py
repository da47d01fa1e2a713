"""The models' configs, and the variants that are compared with the plain model."""

from dataclasses import dataclass, field
from typing import Any

Shape = dict[str, Any]


def _llama(hidden: int, ffn: int, layers: int, heads: int, key_value_heads: int, vocabulary: int) -> Shape:
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "head_dim": hidden // heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": False,
    }


QWEN_32B = _llama(5120, 27648, 64, 40, 8, 152064) | {"model_type": "qwen2"}
LLAMA_3_8B = _llama(4096, 14336, 32, 32, 8, 128256)
LLAMA_2_7B = _llama(4096, 11008, 32, 32, 32, 32000)
TINYLLAMA_1B = _llama(2048, 5632, 22, 32, 4, 32000)
SMALL = _llama(1024, 2816, 2, 8, 2, 16384)  # with the 8B's heads, and so its attention kernels
TINY = _llama(64, 128, 2, 4, 2, 512)  # for a rehearsal


def cut_to(shape: Shape, parameters: float) -> Shape:
    """With only as many layers as stay within `parameters`, and at least two."""
    hidden, heads = shape["hidden_size"], shape["num_attention_heads"] + shape["num_key_value_heads"]
    layer = hidden * (3 * shape["intermediate_size"] + 2 * heads * shape["head_dim"])
    layers = int((parameters - 2 * hidden * shape["vocab_size"]) / layer)
    return shape | {"num_hidden_layers": max(2, min(layers, shape["num_hidden_layers"]))}


@dataclass(frozen=True)
class Variant:
    """A change to the small Llama, or to how it trains."""

    config: Shape = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    lora: bool = True
    lora_dropout: float = 0.0
    quantize: str | None = None
    precisions: tuple[str, ...] = ("bf16", "fp16")

    @property
    def has_dropout(self) -> bool:
        return "attention_dropout" in self.config or self.lora_dropout > 0

    @property
    def has_experts(self) -> bool:
        return "num_local_experts" in self.config

    @property
    def has_soft_cap(self) -> bool:
        return "attn_logit_softcapping" in self.config


# The window is shorter than a rehearsal's examples, and the caps are low enough to matter.
_WINDOW = {"model_type": "mistral", "sliding_window": 24}
_SOFT_CAP = {"model_type": "gemma2", "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}

VARIANTS = {
    "lora": Variant(precisions=("bf16", "fp16", "fp32")),  # in fp32, any card takes a T4's attention
    "lora-compiled": Variant(train={"compile": True}),
    "full-compiled": Variant(train={"compile": True, "activation_checkpointing": True}, lora=False),
    "full": Variant(lora=False),
    "qlora": Variant(quantize="nf4"),
    "qlora-dropout": Variant(lora_dropout=0.1, quantize="nf4"),
    "qlora-dropout-compiled": Variant(train={"compile": True}, lora_dropout=0.1, quantize="nf4", precisions=("bf16",)),
    "int8": Variant(quantize="int8"),
    "dpo": Variant(train={"objective": "dpo"}),
    "window": Variant(_WINDOW, precisions=("bf16", "fp16", "fp32")),
    "dropout": Variant({"attention_dropout": 0.5}, precisions=("bf16", "fp16", "fp32")),
    "soft-cap": Variant(_SOFT_CAP | {"tie_word_embeddings": True}),
    "qwen2-biases": Variant({"model_type": "qwen2", "rope_theta": 1e6}, lora=False),
    "experts": Variant({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}, lora=False),
    "odd-vocabulary": Variant({"vocab_size": 1001}, lora=False),
}
