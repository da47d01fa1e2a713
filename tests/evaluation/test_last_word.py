import json
import random
import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.records.tasks.last_words import plain_words
from tests.support import tiny


@torch.no_grad()
def first_word_of_a_plain_loop(model, tokenizer, sentence):
    ids, new = tokenizer.encode(sentence), []
    while len(new) < 32 and (id_ := int(model(torch.tensor([ids + new])).logits[0, -1].argmax())):
        new.append(id_)
    return next(iter(re.findall(r"\w+", tokenizer.decode(new))), None)


@pytest.fixture(scope="module")
def writer_of_words(tmp_path_factory):
    """A random model that writes only letters and spaces, so that a test needs no rule for what else parts words."""
    tokens = tiny.tokenizer()
    folder = tiny.save_model(tmp_path_factory.mktemp("writer"), tokens=tokens)
    model = AutoModelForCausalLM.from_pretrained(folder)
    others = [id_ for id_ in range(len(tokens)) if not re.fullmatch(" ?[a-z]+", tokens.decode([id_]))]
    model.lm_head.weight.data[others] = 0
    model.save_pretrained(folder)
    return folder


def test_accuracy_is_that_of_a_plain_greedy_loop_without_case_or_accents(writer_of_words, tmp_path, cli):
    model, tokenizer = (auto.from_pretrained(writer_of_words) for auto in (AutoModelForCausalLM, AutoTokenizer))
    sentences = [tiny.sentence(random.Random(seed), 1 + seed) for seed in range(20)]
    words = [first_word_of_a_plain_loop(model, tokenizer, sentence) for sentence in sentences]
    spellings = (str, str.upper, lambda word: word + "\N{COMBINING ACUTE ACCENT}.", lambda word: word + "s")
    records = [{"sentence": sentences[n], "last_word": spellings[n % 4](word)} for n, word in enumerate(words)]
    data = tiny.write_jsonl(tmp_path / "words.jsonl", records)
    found = json.loads(cli("eval", writer_of_words, "--data", data, "--task", "last-word", "--json")[1])
    assert (found["accuracy"], found["examples"]) == (0.75, 20)


def test_a_sentence_beyond_the_context_keeps_its_end_and_is_counted(base_model, tmp_path):
    (tmp_path / "words.csv").write_text(f"Sentence,last_word\n{'a cat ' * 400},dog\nthe,cat\n")
    result = glotta.evaluate(base_model(), tmp_path / "words.csv", task="last-word")
    assert (result.examples, result.truncated) == (2, 1)


def test_words_keep_their_hyphens_and_vowel_signs():
    assert plain_words(' — "Disse-lhe: CORAÇÃO, d’água!') == ["disse-lhe", "coracao", "d'agua"]
    assert plain_words("किताब कातिब") == ["किताब", "कातिब"]
