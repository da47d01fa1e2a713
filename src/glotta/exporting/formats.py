"""Which exports a model can have, from its config and its tokenizer alone."""

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from glotta.exporting.gguf.support import gguf_obstacle
from glotta.model import dequantizing_obstacle, is_wrapper, separating_obstacle


def export_obstacles(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> dict[str, str | None]:
    """For each format, why the model cannot be written in it, or None if it can."""
    of_weights = dequantizing_obstacle(config)
    text_only = {"hf --text-only": of_weights or separating_obstacle(config)} if is_wrapper(config) else {}
    return {"hf": of_weights, **text_only, "gguf": of_weights or gguf_obstacle(config, tokenizer)}
