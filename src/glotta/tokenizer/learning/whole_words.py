"""Detecting and replacing a pre-tokenizer that splits words at vowel signs or accents, which no merge can rejoin."""

from __future__ import annotations

import unicodedata
from typing import TYPE_CHECKING

from glotta.console import log
from glotta.tokenizer.learning.bpe import SPLIT_RULE
from glotta.tokenizer.learning.text_sample import Sample
from glotta.tokenizer.loading import with_pipeline
from glotta.tokenizer.pipeline import is_byte_level, pipeline_of

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


_PASSAGES_LOOKED_AT = 100
_CUTS_WORTH_MENDING = 0.05  # with this many splits per word or more, the pre-tokenizer is replaced

_WHOLE_WORDS = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": SPLIT_RULE}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False},
    ],
}


def with_whole_words(
    tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, sample: Sample, *, trust_remote_code: bool
) -> PreTrainedTokenizerBase:
    """`tokenizer` with a pre-tokenizer that keeps words whole at combining marks, and that llama.cpp knows.

    Returns `tokenizer` itself if it needs no other pre-tokenizer, or cannot be given one.
    """
    pipeline = pipeline_of(tokenizer)
    if not is_byte_level(pipeline) or (cuts := _cuts_per_word(tokenizer, sample)) < _CUTS_WORTH_MENDING:
        return tokenizer
    # llama.cpp ties `ignore_merges` to the rule.
    pipeline |= {"pre_tokenizer": _WHOLE_WORDS, "model": pipeline["model"] | {"ignore_merges": False}}
    mended = with_pipeline(tokenizer, pipeline, config, trust_remote_code=trust_remote_code)
    fault = f"The tokenizer cuts words at their vowel signs and accents, {cuts:.1f} times a word"
    if _cuts_per_word(mended, sample) < cuts:
        log.info("%s. It now splits by Qwen 3.5's rule, which keeps them whole.", fault)
        return mended
    log.warning(
        "%s, and beside a %s model transformers allows no other rule. New tokens will save less than they could.",
        fault,
        config.model_type,
    )
    return tokenizer


def _cuts_per_word(tokenizer: PreTrainedTokenizerBase, sample: Sample) -> float:
    """The mean number of times that the pre-tokenizer splits a word beside a combining mark."""
    backend, cuts, words = tokenizer.backend_tokenizer, 0, 0
    for passage in sample.passages[:_PASSAGES_LOOKED_AT]:
        text = backend.normalizer.normalize_str(passage.decode()) if backend.normalizer else passage.decode()
        starts = [start for _, (start, _) in backend.pre_tokenizer.pre_tokenize_str(text) if start]
        pairs = ("".join(unicodedata.category(char)[0] for char in text[start - 1 : start + 1]) for start in starts)
        cuts += sum(pair in ("LM", "ML", "MM") for pair in pairs)
        words += len(text.split())
    return cuts / max(words, 1)
