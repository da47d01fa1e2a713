"""Each shipped recipe runs as it is, with overrides only."""

import json
import random

import bitsandbytes
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import glotta
from tests.support import tiny

RECIPES = tiny.REPOSITORY / "recipes"
TINY = "model.config={hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4, intermediate_size: 64}"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new_tokenizer(tmp_path, kind="bpe"):
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", tiny.documents(50))
    glotta.train_tokenizer([corpus], vocab_size=400, kind=kind, output=tmp_path / "tokenizer")
    return "model.tokenizer=tokenizer"


def run_and_see_the_loss_fall(name, *overrides):
    common = ["output=run", "train.steps=12", "train.batch_size=6", "train.learning_rate=5e-3", "data.validation=0.2"]
    run = glotta.train(RECIPES / name, [*common, *overrides])
    before, *_, after = tiny.curve(run, "val_loss")
    assert after < before - 0.1
    return run


@pytest.mark.parametrize(("name", "kind"), [("pt-mixture-gpt-neo.yaml", "bpe"), ("pt-mixture-bert.yaml", "wordpiece")])
def test_the_portuguese_mixture(tmp_path, name, kind):
    for n in range(6):
        tiny.write_jsonl(tmp_path / f"corpus-{n}" / "part.json", tiny.documents(15, seed=n))
    (tmp_path / "keys.env").write_text("WANDB_MODE=offline\nWANDB_ERROR_REPORTING=false\n")
    sources = [f"data.train.{n}.path=corpus-{n}" for n in range(6)]
    overrides = [TINY, new_tokenizer(tmp_path, kind), *sources, "data.max_length=32", "log.env_file=keys.env"]
    run = run_and_see_the_loss_fall(name, *overrides)
    assert len(tiny.metrics(run, "val_loss")[-1]["val_sources"]) == 6


def test_the_gpt_neo_has_the_size_of_the_original(tmp_path):
    overrides = [new_tokenizer(tmp_path), "data.train=corpus.jsonl"]
    vocabulary = 50_304 * 2048
    preview = glotta.check(RECIPES / "pt-mixture-gpt-neo.yaml", overrides)
    assert preview.parameters + vocabulary == pytest.approx(1.316e9, rel=0.01)


def test_the_chinese_qwen2(tmp_path):
    pq.write_table(pa.Table.from_pylist(tiny.documents(40)), tmp_path / "zh.parquet")
    overrides = [TINY, new_tokenizer(tmp_path), "data.train=*.parquet", "data.max_length=32"]
    run = run_and_see_the_loss_fall("zh-qwen2.yaml", *overrides)
    assert json.loads((run.model / "config.json").read_text())["vocab_size"] % 64 == 0
    assert list(run.folder.glob("tensorboard/events.*"))


def test_the_dialogues_with_frozen_layers(tmp_path):
    rng = random.Random(0)
    talks = [
        [{"instruction": who, "prompt": tiny.sentence(rng, 6)} for who in ("Ana", "Bia", "Ana")] for _ in range(20)
    ]
    tiny.write_jsonl(tmp_path / "talks" / "deep" / "all.jsonl", talks)
    overrides = [TINY, new_tokenizer(tmp_path), "data.train=talks/**/*.jsonl", "train.warmup_steps=1"]
    run = run_and_see_the_loss_fall("dialogue-frozen-glm.yaml", *overrides)

    (state,) = run.folder.glob("checkpoints/step-00000012/*.safetensors")
    trained = {name.removeprefix("weights/") for name in load_file(state) if name.startswith("weights/")}
    assert trained == {"model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"}
    assert {tensor.dtype for tensor in tiny.saved_weights(run).values()} == {torch.float32}
    sample = glotta.check(RECIPES / "dialogue-frozen-glm.yaml", [*overrides, "data.validation=0"]).samples[0]
    assert [text.strip() for text in tiny.targets(sample)] == [turn["prompt"] + "<|im_end|>" for turn in talks[0][1:]]
    assert "Bia:" in sample.spans[0][0]


def test_the_laptop_recipe(tmp_path):
    run_and_see_the_loss_fall("pretrain-laptop.yaml", TINY, new_tokenizer(tmp_path), "data.train=corpus.jsonl")


def weight_types_used_by(monkeypatch, layer):
    calls, original = [], layer.forward
    monkeypatch.setattr(layer, "forward", lambda self, x: calls.append(self.weight.dtype) or original(self, x))
    return calls


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_the_vietnamese_instructions(tmp_path, monkeypatch, architecture):
    base = tiny.save_model(tmp_path / "base", architecture, tiny.tokenizer(None, (), "<s>", "</s>"), hidden_size=64)
    rng = random.Random(0)
    records = [
        {"instruction": tiny.sentence(rng, 4), "input": "rio" * (n % 2), "output": tiny.sentence(rng, 6), "id": n}
        for n in range(30)
    ]
    tiny.write_jsonl(tmp_path / "vi.jsonl", records)
    seen = weight_types_used_by(monkeypatch, bitsandbytes.nn.Linear4bit)
    overrides = [f"model.base={base}", "data.train=vi.jsonl", "train.warmup_steps=1"]
    run_and_see_the_loss_fall("vi-instructions-qlora.yaml", *overrides)
    assert set(seen) == {torch.uint8}


def test_the_russian_chats(tmp_path, monkeypatch):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, (), "<s>", "</s>"), hidden_size=64)
    (tmp_path / "ru.jsonl").write_text(
        "\n".join(json.dumps(each).replace("assistant", "bot") for each in tiny.chats(30))
    )
    seen = weight_types_used_by(monkeypatch, bitsandbytes.nn.Linear8bitLt)
    overrides = [f"model.base={base}", "data.train=ru.jsonl", "data.max_length=512", "train.warmup_steps=1"]
    run = run_and_see_the_loss_fall("ru-saiga-chat.yaml", *overrides)
    assert set(seen) == {torch.int8}
    prompt = AutoTokenizer.from_pretrained(run.model).apply_chat_template(
        tiny.chat("дом")["messages"], add_generation_prompt=True, tokenize=False
    )
    assert prompt.startswith("<s>system\nТы")
    assert prompt.endswith("</s>\n<s>user\nдом</s>\n<s>bot\n")


@tiny.needs_shared_data
@pytest.mark.parametrize("path", sorted(tiny.SHARED.glob("chat/*")), ids=lambda path: path.name)
def test_each_shared_chat_file_trains_as_it_is(recipe_for, path):
    train = {"steps": 2, "batch_size": 2, "objective": "dpo" if "preferences" in path.name else "causal"}
    run = glotta.train(recipe_for(data={"train": str(path), "max_length": 4096}, train=train))
    assert all(0 < loss < 10 for loss in tiny.curve(run))
