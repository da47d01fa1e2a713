import json
import math
import os

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.hardware.world import World
from glotta.optim.schedules import Schedule
from glotta.recipe.sizes import SIZES
from tests.support import tiny
from tests.support.jobs import assert_same_gradients, first_step_loss, ready
from tests.support.plain import mean_loss, plain_model
from tests.support.tiny import SMALL


@pytest.fixture
def scratch(recipe_for, base_model):
    def write(architecture="llama", train=None, **model):
        model = {"base": None, "architecture": architecture, "tokenizer": str(base_model())} | model
        return recipe_for(tiny.documents(40), model=model, data={"max_length": 64}, train=train or {})

    return write


def test_a_window_gives_the_loss_and_gradients_of_each_document_alone(recipe_for, base_model):
    plan, ours = ready(recipe_for(tiny.documents(9, words=15), data={"max_length": 32}, train={"batch_size": 99}))
    batch, plain = plan.inputs.order.batch_at(1), plain_model(base_model())
    parts = [segment.tokens.tolist() for example in batch for segment in example.segments]
    expected = mean_loss(plain, [(ids, ids) for ids in parts if len(ids) > 1])
    expected.backward()
    assert first_step_loss(ours, batch) == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(ours, plain)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "gpt_neo", "bloom", "glm", "gemma2", "opt"])
def test_any_architecture_trains_from_scratch_and_opens_in_transformers(scratch, capsys, architecture):
    run = glotta.train(scratch(architecture, {"steps": 12}, size="3m", config=SMALL))
    model = AutoModelForCausalLM.from_pretrained(run.model)
    assert tiny.curve(run)[-1] < tiny.curve(run)[0] - 0.3
    assert (model.config.vocab_size, model.config.hidden_size, model.config.eos_token_id) == (384, 32, 0)
    assert f"Model: {model.num_parameters():,} parameters" in capsys.readouterr().err


@pytest.mark.parametrize("size", SIZES)
def test_a_size_is_named_for_its_parameters(scratch, size):
    shape, named = SIZES[size], float(size[:-1]) * {"m": 1e6, "b": 1e9}[size[-1]]
    embeddings = 384 * shape.hidden * (1 if shape.tied else 2)
    assert glotta.check(scratch(size=size)).parameters - embeddings == pytest.approx(named, rel=0.1)


def test_a_config_file_gives_the_shape_and_the_tokenizer_the_vocabulary(scratch, tmp_path, capsys):
    transformers.Qwen2Config(**SMALL, num_key_value_heads=2, intermediate_size=48).save_pretrained(tmp_path / "shape")
    run = glotta.train(scratch(None, {"steps": 1}, config="shape/config.json"))
    config = json.loads((run.model / "config.json").read_text())
    assert (config["model_type"], config["intermediate_size"], config["vocab_size"]) == ("qwen2", 48, 384)
    assert "vocab_size follows the tokenizer" in capsys.readouterr().err


def test_training_uses_the_ids_that_the_saved_model_reloads_with(scratch, recipe_for, tmp_path, capsys):
    recipe, text = scratch("qwen2", {"steps": 1}, size="3m", config=SMALL), "the cafe\u0301 2024,\n\ncat"
    tiny.write_jsonl(tmp_path / "data.jsonl", [{"text": text}])
    run = glotta.train(recipe)
    assert "transformers replaces this tokenizer's normalizer" in capsys.readouterr().err
    assert glotta.check(recipe).samples[0].input_ids == [*AutoTokenizer.from_pretrained(run.model)(text).input_ids, 0]


def test_a_pretrained_model_continues_text_until_it_is_tuned_to_chat(scratch, recipe_for, tmp_path):
    pretrained = glotta.train(scratch(size="3m", config=SMALL), [f"output={tmp_path / 'pretrained'}"])
    assert glotta.generate(pretrained, "the", max_new_tokens=4) == glotta.generate(
        pretrained, "the", max_new_tokens=4, raw=True
    )
    lessons = [tiny.chat("the cat", "sees a dog")]
    tuned = glotta.train(recipe_for(lessons, pretrained.folder, train={"steps": 80, "learning_rate": 1e-2}))
    assert glotta.generate(tuned, "the cat") == "sees a dog"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"architecture": "lama", "size": "3m"}, 'Did you mean "llama"?'),
        ({"config": {"hiden_size": 8}}, 'Did you mean "hidden_size"?'),
        ({"config": SMALL | {"num_attention_heads": 5}}, "5 heads do not divide"),
        ({"architecture": "t5", "config": {"d_model": 8}}, "neither a causal nor a masked"),
        ({"architecture": "bert", "size": "3m"}, "train.objective=masked"),
        ({"size": "3m", "tokenizer": None}, "glotta tokenizer train"),
        ({"size": "3m", "freeze": ["layres"]}, '"layres" matches nothing'),
        ({"size": "3m", "freeze": ["*"]}, "matches everything"),
        ({"size": "2m"}, 'It should be "3m"'),
    ],
)
def test_a_mistaken_model_is_refused_with_the_cause(scratch, cli, model, message):
    status, _, error = cli("train", scratch(**model))
    assert status == 2
    assert message in error


@pytest.mark.parametrize(
    ("patterns", "is_frozen"),
    [
        (["layers"], lambda name: "layers" in name),
        (["layers.1", "embed"], lambda name: ".1." in name or "embed" in name),
        (["*.mlp.*_proj"], lambda name: ".mlp." in name),
    ],
)
def test_frozen_weights_stay_and_the_others_move(recipe_for, tmp_path, patterns, is_frozen):
    base = tiny.save_model(tmp_path / "base", num_hidden_layers=11)
    run = glotta.train(recipe_for(base=base, model={"freeze": patterns}, train={"weight_decay": 0.1}))
    before, after = load_file(base / "model.safetensors"), tiny.saved_weights(run)
    assert {name for name in before if torch.equal(before[name], after[name])} == set(filter(is_frozen, before))


def test_embeddings_can_have_a_rate_of_their_own(recipe_for, base_model):
    run = glotta.train(recipe_for(train={"steps": 1, "learning_rate": 1e-4, "embedding_learning_rate": 1e-2}))
    before, after = load_file(base_model() / "model.safetensors"), tiny.saved_weights(run)
    for name in before:  # Adam's first step is as long as the rate
        expected = 1e-2 if "embed" in name or "lm_head" in name else 1e-4
        assert (after[name] - before[name]).abs().max() == pytest.approx(expected, rel=0.01), name


def test_radam_follows_pytorchs(recipe_for, base_model):
    settings = {"optimizer": "radam", "steps": 8, "learning_rate": 0.1, "schedule": "constant", "clip_norm": 0}
    recipe = recipe_for(tiny.documents(1), train=settings)
    plain, (sample,) = plain_model(base_model()), glotta.check(recipe).samples
    optimizer = torch.optim.RAdam(plain.parameters(), lr=0.1)
    for found in tiny.curve(glotta.train(recipe)):
        (loss := mean_loss(plain, [(sample.input_ids, sample.labels)])).backward()
        assert found == pytest.approx(loss.item(), rel=1e-3)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ({"kind": "cosine", "floor": 0.1}, "cosine_with_min_lr", {"min_lr": 0.1}),
        ({"kind": "cosine_restarts", "cycles": 4}, "cosine_with_restarts", {"num_cycles": 4}),
        ({"kind": "linear"}, "linear", {}),
        ({"kind": "inverse_sqrt"}, "inverse_sqrt", {}),
        ({"kind": "wsd"}, "warmup_stable_decay", {"num_decay_steps": 16, "decay_type": "linear"}),
        ({"kind": "constant"}, "constant_with_warmup", {}),
    ],
)
def test_each_schedule_equals_that_of_transformers_after_a_warm_up_that_wastes_no_step(ours, theirs, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    (expected,) = transformers.get_scheduler(theirs, optimizer, 10, 90, options).lr_lambdas
    rates = [Schedule(peak=1.0, steps=90, warmup_steps=10, **ours).rate_at(step) for step in range(1, 91)]
    assert rates[:10] == pytest.approx([n / 10 for n in range(1, 11)])
    assert rates[10:] == pytest.approx([expected(n) for n in range(10, 90)])


@pytest.mark.parametrize("lora", [None, {"dropout": 0.1}])
def test_activation_checkpointing_comes_on_when_memory_is_short_and_changes_no_loss(
    recipe_for, tmp_path, monkeypatch, capsys, lora
):
    recipe = recipe_for(lora=lora, train={"learning_rate": 1e-2, "micro_batch_tokens": 256})
    roomy = glotta.train(recipe, [f"output={tmp_path / 'roomy'}"])
    assert "checkpointing is on" not in capsys.readouterr().err
    monkeypatch.setattr(World, "memory", 2_000_000)
    assert tiny.curve(glotta.train(recipe)) == pytest.approx(tiny.curve(roomy), rel=1e-6)
    assert "checkpointing is on" in capsys.readouterr().err


def test_perplexity_and_bits_per_byte_follow_from_the_plain_models_loss(recipe_for, base_model, tmp_path):
    text = "the вода and the дом"
    tiny.write_jsonl(tmp_path / "held.jsonl", [{"text": text}])
    run = glotta.train(recipe_for(tiny.documents(3), data={"validation": "held.jsonl"}))
    ids = [*AutoTokenizer.from_pretrained(run.model)(text).input_ids, 0]
    loss, last = mean_loss(plain_model(run.model), [(ids, ids)]).item(), tiny.metrics(run, "val_loss")[-1]
    predicted_bytes = len(text.removeprefix("the").encode())
    assert last["val_perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    assert last["val_bits_per_byte"] == pytest.approx(loss * (len(ids) - 1) / math.log(2) / predicted_bytes, rel=1e-4)


def test_wandb_gets_the_metrics_offline_with_keys_from_an_env_file(recipe_for, tmp_path, monkeypatch):
    for key in [key for key in os.environ if key.startswith("WANDB_")]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("HOME", str(tmp_path))
    recipe, secret = recipe_for(log={"to": ["wandb"], "project": "tiny", "env_file": "keys.env"}), "k" * 40
    (tmp_path / "keys.env").write_text("")
    with pytest.raises(glotta.UserError, match="WANDB_API_KEY"):
        glotta.train(recipe)

    (tmp_path / "keys.env").write_text(f"WANDB_MODE=offline\nWANDB_ERROR_REPORTING=false\nWANDB_API_KEY={secret}\n")
    run = glotta.train(recipe)
    (journal,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert all(repr(loss).encode() in journal.read_bytes() for loss in tiny.curve(run))
    assert not [path for path in run.folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    assert "WANDB_API_KEY" not in os.environ
