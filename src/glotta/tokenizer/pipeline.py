"""A tokenizer's pipeline: its JSON definition, as the tokenizers library serializes it."""

import json
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Pipeline = dict[str, Any]

SPACE = "▁"  # as SentencePiece writes it
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]  # SentencePiece's byte fallback

_spare = iter(range(256, 512))
# The character that spells each byte in a byte-level vocabulary: itself if it prints, else the next from 256.
BYTE_ALPHABET = [chr(byte if chr(byte).isprintable() and byte != 32 else next(_spare)) for byte in range(256)]


def any_of(tokens: list[str]) -> re.Pattern[str]:
    """A regex that matches the longest of `tokens` at each place, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def pipeline_of(tokenizer: "PreTrainedTokenizerBase") -> Pipeline:
    return json.loads(tokenizer.backend_tokenizer.to_str())


def steps_of(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer or a pre-tokenizer, as a flat list."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    members = stage["normalizers" if "normalizers" in stage else "pretokenizers"]
    return [step for member in members for step in steps_of(member)]


def is_byte_level(pipeline: Pipeline) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps_of(pipeline["pre_tokenizer"]))


def is_plain_bpe(pipeline: Pipeline) -> bool:
    """Whether the model is a BPE with no continuing-subword prefix and no end-of-word suffix."""
    model = pipeline["model"]
    return model["type"] == "BPE" and not model["continuing_subword_prefix"] and not model["end_of_word_suffix"]
