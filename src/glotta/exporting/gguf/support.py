"""Whether a model can be written as GGUF, from its config and its tokenizer. This needs no gguf package."""

from collections.abc import Iterator

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from glotta.errors import UserError
from glotta.exporting.gguf.families import FAMILIES, Family
from glotta.exporting.gguf.splitting import RULE_NAMES, is_space_step, rule_of
from glotta.tokenizer import BYTE_TOKENS, Pipeline, is_byte_level, is_plain_bpe, leading_ids, pipeline_of, steps_of


class Unsupported(UserError):
    """A model that llama.cpp would run wrongly. The reason names the feature at fault."""

    def __init__(self, model: str, reason: str) -> None:
        remedy = "Use --format hf, which transformers and vLLM open."
        super().__init__(f"{model} cannot be written as GGUF: {reason}.", remedy)


def gguf_obstacle(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> str | None:
    """Why the model cannot be written as GGUF, as a clause, or None if it can."""
    kind = config.get_text_config().model_type
    if kind not in FAMILIES:
        known = ", ".join(name.removesuffix("_text") for name in FAMILIES)
        return f"it is a {kind.removesuffix('_text')}, and glotta converts {known}"
    return next(family_of(config).obstacles(), None) or next(_tokenizer_obstacles(tokenizer), None)


def family_of(config: PreTrainedConfig) -> Family:
    text = config.get_text_config()
    return FAMILIES[text.model_type](text)


def _tokenizer_obstacles(tokenizer: PreTrainedTokenizerBase) -> Iterator[str]:
    pipeline = pipeline_of(tokenizer)
    if not is_plain_bpe(pipeline):
        yield f"its tokenizer is a {pipeline['model']['type']} of a kind that glotta does not convert"
    if tokenizer.eos_token_id is None:
        yield "its tokenizer has no EOS token"
    if len(leading_ids(tokenizer)) > 1:
        yield "its tokenizer puts several tokens before a text, and llama.cpp only one"
    for step in steps_of(pipeline["normalizer"]):
        if step["type"] != "NFC" and (is_byte_level(pipeline) or not is_space_step(step)):
            yield f"llama.cpp lacks its tokenizer's normalizer, {step['type']}"
    if not is_byte_level(pipeline):
        yield from _sentencepiece_obstacles(pipeline)
    elif (rule := rule_of(pipeline)) not in RULE_NAMES:
        spelled = " and then ".join(rule) or "nothing"
        yield f"its tokenizer splits text by {spelled}, for which glotta knows no llama.cpp rule"


def _sentencepiece_obstacles(pipeline: Pipeline) -> Iterator[str]:
    for step in steps_of(pipeline["pre_tokenizer"]):
        if not is_space_step(step):
            yield f"llama.cpp lacks its tokenizer's pre-tokenizer, {step['type']}"
    model = pipeline["model"]
    if not model["byte_fallback"] or not model["vocab"].keys() >= set(BYTE_TOKENS):
        yield "its tokenizer has no byte fallback, without which llama.cpp fails on a new character"
