"""Each family of models in llama.cpp's terms: its hyperparameters, its tensors' layout, and what does not carry over.

Nothing here needs the gguf package or a model's weights.
"""

from glotta.exporting.gguf.families.base import Family
from glotta.exporting.gguf.families.gemma import Gemma3, Gemma4
from glotta.exporting.gguf.families.llama import Llama, Ministral3, Mistral
from glotta.exporting.gguf.families.phi import Phi3
from glotta.exporting.gguf.families.qwen import Qwen2, Qwen3, Qwen35, Qwen35Experts

# By the `model_type` of the language model, which may sit inside a multimodal one.
FAMILIES: dict[str, type[Family]] = {
    "llama": Llama,
    "mistral": Mistral,
    "ministral": Mistral,
    "ministral3": Ministral3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_5_text": Qwen35,
    "qwen3_5_moe_text": Qwen35Experts,
    "gemma3_text": Gemma3,
    "gemma4_text": Gemma4,
    "phi3": Phi3,
}

__all__ = ["FAMILIES", "Family"]
