"""llama.cpp's names for byte-level BPE pre-tokenizers. A GGUF holds only the name of a rule that is built in."""

import json
import unicodedata
from typing import Any

from tokenizers import decoders

from glotta.tokenizer import SPACE, Pipeline, steps_of
from glotta.tokenizer import SPLIT_RULE as _QWEN35

_DIGIT = r"\p{N}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WHOLE_WORDS = "ignore_merges"  # a word that is in the vocabulary is taken whole. llama.cpp ties this to the name

RULE_NAMES = {
    (_GPT2,): "gpt-2",
    (_DIGIT, _GPT2): "smollm",
    (_QWEN2,): "qwen2",
    (_QWEN35,): "qwen35",
    (_LLAMA3,): "smaug-bpe",
    (_LLAMA3, _WHOLE_WORDS): "llama-bpe",
    (_TEKKEN, _WHOLE_WORDS): "tekken",
    (_O200K,): "gpt-4o",
}
APPROXIMATED = ("tekken", "gpt-4o")  # llama.cpp takes no combining mark for a letter, and knows only ASCII's cases


def rule_of(pipeline: Pipeline) -> tuple[str, ...]:
    """The patterns that the pipeline splits by, in order. A step that is no pattern stands as its definition."""
    rule = []
    for step in steps_of(pipeline["pre_tokenizer"]):
        match step:
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}:
                rule.append(pattern)
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}:
                rule.append(pattern)  # the same, since each known pattern matches every character
            case {"type": "Digits", "individual_digits": True}:
                rule.append(_DIGIT)
            case {"type": "ByteLevel", "add_prefix_space": False}:
                rule += [_GPT2] if step["use_regex"] else []
            case _:
                rule.append(json.dumps(step, ensure_ascii=False))
    return (*rule, _WHOLE_WORDS) if pipeline["model"].get("ignore_merges") else tuple(rule)


def is_space_step(step: dict[str, Any]) -> bool:
    """Whether a normalizer or pre-tokenizer does no more than SentencePiece does with spaces."""
    match step:
        case {"type": "Replace", "pattern": {"String": " "}, "content": space}:
            return space == SPACE
        case {"type": "Prepend", "prepend": space} | {"type": "Metaspace", "replacement": space}:
            return space == SPACE
        case {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}:
            return True  # Gemma's, which finds no space left to split at
    return False


def joins_marks(pipeline: Pipeline) -> bool:
    """Whether a byte-level vocabulary has a token in which a combining mark follows a letter, as in Indic words."""
    decoder = decoders.ByteLevel()
    classes = (
        "".join(unicodedata.category(char)[0] for char in decoder.decode([token]))
        for token in pipeline["model"]["vocab"]
    )
    return any("LM" in each for each in classes)
