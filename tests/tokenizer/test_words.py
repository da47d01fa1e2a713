"""The cache of words gives the tokenizer's own ids and offsets, or is not used."""

import random

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from glotta.tokenizer import pipeline_of, words
from glotta.tokenizer.words import WordCache, keeps_words_apart, located_tokens
from tests.support import gguf_models, tiny
from tests.support.gguf_models import HINDI, RULES, TEXT, byte_level, split

PIECES = [
    *TEXT.split(),
    *HINDI.split(),
    *"     \n\n\t\r\u00a0\u3000\x1c\u0301.'/😀",
    "'s",
    "<|endoftext|>",
    "<think>",
    "x" * 70,
]


def assert_same_on_random_texts(tokenizer):
    backend, lots = tokenizer.backend_tokenizer, random.Random(0)
    backend.post_processor = None
    cache = WordCache(backend)
    for text in ["", TEXT, *("".join(lots.choices(PIECES + [" "] * 20, k=lots.randrange(30))) for _ in range(300))]:
        assert np.array_equal(cache.located_tokens(text), located_tokens(backend, text)), text


def suits(tokenizer):
    return keeps_words_apart(tokenizer.backend_tokenizer, pipeline_of(tokenizer))


@pytest.mark.parametrize("rule", RULES)
def test_under_every_published_rule_that_it_takes_the_cache_changes_no_token(rule, monkeypatch):
    monkeypatch.setattr(words, "_MOST_WORDS", 100)
    tokenizer = byte_level([split(pattern) for pattern in RULES[rule]], ignore_merges=True)
    tokenizer.add_tokens([AddedToken("<think>", normalized=True), AddedToken("   ", normalized=True)])
    assert suits(tokenizer)
    assert_same_on_random_texts(tokenizer)


def test_offsets_are_those_before_normalizing():
    tokenizer = gguf_models.qwen35_tokenizer()
    assert suits(tokenizer)
    assert_same_on_random_texts(tokenizer)


def test_offsets_are_right_after_a_word_whose_last_bytes_the_vocabulary_lacks():
    backend = Tokenizer(models.BPE({"a": 0, "Ġ": 1}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert np.array_equal(WordCache(backend).located_tokens("ab ab a"), located_tokens(backend, "ab ab a"))


@pytest.mark.real_model
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"])
def test_a_real_tokenizer_is_cached_and_unchanged(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert suits(tokenizer)
    assert_same_on_random_texts(tokenizer)


def test_a_tokenizer_whose_words_depend_on_their_neighbours_is_not_cached():
    swallowing = byte_level([split(RULES["tekken"][0])])
    swallowing.add_tokens([AddedToken("<|end|>", rstrip=True)])
    unsplit, bloom = byte_level([]), byte_level([split(r" ?[^(\s|[.,!?…。，、।۔،])]+")])
    dropping = byte_level([pre_tokenizers.WhitespaceSplit()])
    assert not any(map(suits, [swallowing, unsplit, bloom, dropping, tiny.sentencepiece()]))
