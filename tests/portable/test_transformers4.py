"""Compares transformers 5 with the real 4.57, in the environment that `make test-transformers4` makes."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, GemmaTokenizer

import glotta
from glotta.portable.transformers4 import known_model_types
from glotta.tokenizer import pipeline_of
from tests.support import families, opened, ropes, tiny

ENVIRONMENT = os.environ.get("TRANSFORMERS_4")
pytestmark = pytest.mark.skipif(not ENVIRONMENT, reason="TRANSFORMERS_4 names no environment with transformers 4.57")


def in_version_4(*arguments):
    done = subprocess.run([Path(ENVIRONMENT, "bin", "python"), "-P", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def assert_alike(tmp_path):
    def compare(folder):
        in_version_4(opened.__file__, folder, tmp_path / "old.pt")
        old, new = torch.load(tmp_path / "old.pt"), opened.opened(folder)
        if "logits" in new:
            logits = new.pop("logits")
            error = (old.pop("logits") - logits).abs().max()
            print(f"The largest logit error is {error:.2g}, in a range of {logits.max() - logits.min():.3g}.")
            assert error <= 1e-5 * (logits.max() - logits.min())
        assert old == new

    return compare


def exported(model, tmp_path):
    return glotta.export(model, format="hf", output=tmp_path / "out").folder


@pytest.mark.parametrize("name", ropes.ROPES)
def test_each_kind_of_rope(tmp_path, assert_alike, name):
    assert_alike(exported(ropes.save_model(tmp_path / "base", *ropes.ROPES[name]), tmp_path))


@pytest.mark.parametrize("case", [*families.FAMILIES, *(f"{name} --text-only" for name in families.WRAPPERS)])
def test_each_family_is_alike_or_said_to_be_unknown(tmp_path, assert_alike, cli, case):
    name, *flags = case.split()
    base = families.save_model(tmp_path / "base", name)
    status, _, said = cli("export", base, "--format", "hf", "--type", "bf16", "--output", tmp_path / "out", *flags)
    assert status == 0, said
    if "needs transformers 5" in said:
        with pytest.raises(AssertionError, match=r"does not recognize this architecture|KeyError: 'ministral3'"):
            assert_alike(tmp_path / "out")
    else:
        assert_alike(tmp_path / "out")


def gemma_tokenizer():
    pieces = tiny.sentencepiece()
    merges = [tuple(merge) for merge in pipeline_of(pieces)["model"]["merges"]]
    return GemmaTokenizer(pieces.get_vocab(), merges, add_bos_token=True, extra_special_tokens={"image_token": "<i>"})


@pytest.mark.parametrize(
    ("architecture", "tokenizer"),
    [
        ("llama", lambda: tiny.tokenizer(None, specials=(), bos="<s>")),
        ("qwen2", lambda: tiny.tokenizer(None, specials=())),
        ("llama", tiny.sentencepiece),
        ("llama", lambda: tiny.sentencepiece(add_prefix_space=False)),
        ("gemma2", gemma_tokenizer),
    ],
    ids=["byte-level", "forced-by-the-config", "sentencepiece", "no-space-first", "named-tokens"],
)
def test_the_result_of_a_run_that_adds_chat_tokens(recipe_for, tmp_path, assert_alike, architecture, tokenizer):
    rope = {"rope_type": "default", "rope_theta": 777.0}
    base = tiny.save_model(tmp_path / "base", architecture, tokenizer(), rope_parameters=rope)
    assert_alike(glotta.train(recipe_for(base=base, train={"steps": 1})).model)


def test_the_tokenizer_beside_an_adapter(recipe_for, assert_alike):
    assert_alike(glotta.train(recipe_for(lora={}, train={"steps": 1})).model)


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_a_trained_tokenizer(tmp_path, assert_alike, kind):
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", tiny.documents(20))
    assert_alike(glotta.train_tokenizer([corpus], vocab_size=400, kind=kind, output=tmp_path / "out"))


@pytest.mark.real_model
@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
def test_older_real_models(tmp_path, assert_alike, model):
    assert_alike(out := exported(model, tmp_path))
    assert AutoTokenizer.from_pretrained(out)(opened.TEXT) == AutoTokenizer.from_pretrained(model)(opened.TEXT)


@pytest.mark.real_model
def test_smollm2_with_new_tokens(recipe_for, tmp_path, assert_alike):
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    extended = glotta.extend_tokenizer("HuggingFaceTB/SmolLM2-135M", text, new_tokens=100, output=tmp_path / "extended")
    run = glotta.train(recipe_for(tiny.chats(4, longest=8), extended, lora={}, train={"steps": 2}))
    assert_alike(out := exported(run, tmp_path))
    assert max(AutoTokenizer.from_pretrained(out)(opened.TEXT).input_ids) >= 49152
    assert_alike(extended)


def test_the_recorded_model_types_are_those_of_version_4():
    listed = in_version_4("-c", "from transformers import CONFIG_MAPPING; print(*CONFIG_MAPPING.keys())")
    assert known_model_types() == set(listed.split())
