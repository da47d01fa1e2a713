"""A checkpoint, or a run that has not finished, stands wherever a model does."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from tests.support import families, tiny
from tests.support.checkpoints import (
    assert_is_the_model_of,
    checkpoint_of,
    files_of,
    once_it_is_open,
    stopped_at,
    written_out,
)
from tests.support.strategies import Runs

FIXTURES = tiny.REPOSITORY / "tests" / "fixtures"
JOBS = ["full", "lora", "frozen", "masked", "only-rows", "own-rate", "new-rows", "dpo", "padded", "nf4", "int8"]
JOBS += ["mixture", "bf16", "full-fp16", "masked-bf16", "own-rate-bf16"]
CONSTANT = {"steps": 6, "schedule": "constant", "warmup_steps": 0, "learning_rate": 0.01}


def usually(usual, *, of):
    return [pytest.param(case, marks=() if case == usual else pytest.mark.slow) for case in of]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("jobs"))


@pytest.fixture
def halfway(recipe_for):
    """Makes a run that has stopped after step 4 of 6, with the checkpoints of steps 2 and 4."""

    def stop(*records, **sections):
        return stopped_at(
            4, recipe_for(*records, train=CONSTANT, checkpoint={"every": 2, "every_epoch": False}, **sections)
        )

    return stop


@pytest.fixture
def held_out(tmp_path):
    return tiny.write_jsonl(tmp_path / "held.jsonl", tiny.chats(3, seed=5))


@pytest.mark.parametrize("job", usually("frozen", of=JOBS))  # tests/parallel has more of them in `make test`
def test_the_last_checkpoint_gives_the_files_that_its_run_wrote(runs, job):
    run = runs.plain(job)
    assert_is_the_model_of(checkpoint_of(run, 6), run)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("family", families.FAMILIES)
def test_so_does_that_of_every_family_with_new_tokens(recipe_for, tmp_path, family, lora):
    base = families.save_model(
        tmp_path / "base", family, families.tokenizer(specials=(), template=None), torch.bfloat16
    )
    run = glotta.train(recipe_for(base=base, lora=lora, train={"steps": 1}))
    assert_is_the_model_of(checkpoint_of(run, 1), run)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["merged", "continued"])
def test_so_does_that_of_a_run_that_began_from_an_adapter(runs, recipe_for, lora):
    run = glotta.train(recipe_for(base=runs.plain("new-rows"), lora=lora, train={"steps": 2, "precision": "bf16"}))
    assert_is_the_model_of(checkpoint_of(run, 2), run)


def test_an_unfinished_run_is_the_model_that_training_for_so_many_steps_gives(halfway, held_out, cli, tmp_path):
    run = halfway()
    short = glotta.train(tmp_path / "recipe.yaml", ["train.steps=4", f"output={tmp_path / 'short'}"])
    (tmp_path / "data.jsonl").unlink()
    before = files_of(run)

    status, out, said = cli("eval", run, checkpoint_of(run, 2), short.folder, "--data", held_out, "--json")
    newest, older, expected = json.loads(out)
    assert (status, newest["model"], newest["step"], older["step"]) == (0, str(run), 4, 2)
    assert newest["loss"] == expected["loss"] != older["loss"]
    assert "its newest checkpoint is used: step 4 of 6" in said
    assert glotta.generate(run, "the cat", max_new_tokens=9) == glotta.generate(short, "the cat", max_new_tokens=9)
    assert files_of(run) == before
    assert list(Path(os.environ["GLOTTA_CACHE"], "checkpoints").iterdir()) == []


def test_a_starter_recipe_names_the_checkpoint_itself(tmp_path):
    checkpoint = checkpoint_of(FIXTURES / "format-1" / "lora-chat", 3)
    recipe = yaml.safe_load(glotta.init(tiny.write_jsonl(tmp_path / "chats.jsonl", tiny.chats(4)), checkpoint))
    assert recipe["model"]["base"] == str(checkpoint)


def test_the_template_keeps_the_shims_of_data_that_has_gone(recipe_for, tmp_path):
    template = "{% for m in messages if m.role != 'system' %}" + tiny.CHATML.removeprefix("{% for m in messages %}")
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(template))
    run = glotta.train(recipe_for([tiny.chat("a", "cat", system="green")], base, train={"steps": 1}))
    assert (run.model / "chat_template.jinja").read_text() != template
    (tmp_path / "data.jsonl").unlink()
    assert_is_the_model_of(checkpoint_of(run, 1), run)


@pytest.mark.parametrize("given", usually("checkpoint", of=["run", "checkpoint"]))
def test_a_checkpoint_may_be_pruned_before_a_byte_of_it_is_read(halfway, held_out, tmp_path, given):
    run = halfway()
    model = checkpoint_of(run, 4) if given == "checkpoint" else run
    expected = glotta.evaluate(model, held_out)
    with once_it_is_open(lambda: glotta.train(tmp_path / "recipe.yaml", ["checkpoint.keep=1"])):  # which locks the run
        assert glotta.evaluate(model, held_out) == expected
    with pytest.raises(glotta.UserError, match=r"is not there\. A run keeps only its newest"):
        glotta.evaluate(checkpoint_of(run, 4), held_out)


@pytest.mark.parametrize("damage", usually("flipped", of=["flipped", "cut", "absent"]))
def test_a_damaged_checkpoint_is_passed_over_and_left_where_it_is(halfway, held_out, capsys, damage):
    run = halfway(lora={})
    (file,) = checkpoint_of(run, 4).glob("*.safetensors")
    contents = file.read_bytes()
    file.write_bytes(contents[:100] if damage == "cut" else contents[:-1] + bytes([contents[-1] ^ 1]))
    if damage == "absent":
        file.unlink()
    before = files_of(run)
    assert glotta.evaluate(run, held_out).step == 2
    assert f"is damaged: {file.name}" in capsys.readouterr().err
    assert files_of(run) == before
    shutil.rmtree(checkpoint_of(run, 2))
    for model, problem in ((file.parent, "is damaged"), (run, "has no whole checkpoint")):
        with pytest.raises(glotta.UserError, match=problem):
            glotta.evaluate(model, held_out)
    shutil.rmtree(file.parent)
    with pytest.raises(glotta.UserError, match="has no checkpoint yet"):
        glotta.evaluate(run, held_out)


@pytest.mark.slow
def test_a_base_is_followed_when_it_moves_and_refused_when_it_changes(halfway, held_out, tmp_path, capsys):
    base = tiny.save_model(tmp_path / "base")
    run = halfway(base=base, lora={})
    expected = glotta.evaluate(run, held_out).loss
    assert glotta.evaluate(shutil.copytree(checkpoint_of(run, 4), tmp_path / "copied out"), held_out).loss == expected

    (together := tmp_path / "moved").mkdir()
    run, base = run.rename(together / "run"), base.rename(together / "base")
    assert glotta.evaluate(run, held_out).loss == expected

    base = base.rename(tmp_path / "apart")
    with pytest.raises(glotta.UserError, match=r"(?s)model\.base, .* is no longer there.*correct its path in"):
        glotta.evaluate(run, held_out)
    (run / "recipe.yaml").write_text((run / "recipe.yaml").read_text().replace(str(tmp_path / "base"), str(base)))
    assert glotta.evaluate(run, held_out).loss == expected

    tiny.save_model(base, initializer_range=0.1)
    with pytest.raises(glotta.UserError, match="has changed since its run began"):
        glotta.evaluate(run, held_out)
    assert glotta.evaluate(run, held_out, allow_changed_base=True).loss != expected
    assert "It is used anyway" in capsys.readouterr().err


def test_what_a_run_trusted_is_not_trusted_for_that(halfway, held_out, tmp_path):
    base = tiny.save_model(tmp_path / "base")
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    run = halfway(base=base, model={"allow_pickle": True})
    with pytest.raises(glotta.UserError, match="--allow-pickle"):
        glotta.evaluate(run, held_out)
    assert glotta.evaluate(run, held_out, allow_pickle=True).step == 4


def test_a_format_1_adapter_has_the_logits_of_its_checkpoints_tensors_in_peft():
    run, ids = FIXTURES / "format-1" / "lora-chat", torch.arange(40, 60)[None]
    (file,) = checkpoint_of(run, 3).glob("*.safetensors")
    stored = {name.removeprefix("weights/"): tensor for name, tensor in load_file(file).items()}
    expected = AutoModelForCausalLM.from_pretrained(run.parent / "base")
    for name, down in stored.items():
        if name.endswith("lora_A.default.weight"):
            layer = expected.get_submodule(name.removeprefix("base_model.model.").partition(".lora_A")[0])
            layer.weight.data += 4 / 2 * stored[name.replace("lora_A", "lora_B")] @ down  # alpha over the rank
    with written_out(run) as folder:
        ours = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(run.parent / "base"), folder)
        assert AutoTokenizer.from_pretrained(folder).eos_token == "<|im_end|>"
    torch.testing.assert_close(ours(input_ids=ids).logits, expected(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", usually("wrapper-lora", of=["grown-vocabulary", "grown-vocabulary-lora", "wrapper-lora"])
)
def test_a_format_1_checkpoint_keeps_its_shapes_and_needs_no_data(tmp_path, name):
    copy = shutil.copytree(FIXTURES / "format-1-extra", tmp_path / "copy")
    data = (copy / "chats.jsonl").rename(tmp_path / "elsewhere.jsonl")
    with written_out(copy / name) as folder:
        shapes = {name: list(weight.shape) for name, weight in tiny.saved_weights(folder.parent).items()}
        assert glotta.evaluate(folder, data).loss < tiny.curve(copy / name)[0]
    assert shapes == json.loads((copy / f"{name}.expected.json").read_text())["shapes"]


def test_a_format_1_checkpoint_in_shards_is_joined():
    run = FIXTURES / "format-1" / "sharded-mixture"
    first, second = map(load_file, sorted(checkpoint_of(run, 3).glob("*.safetensors")))
    with written_out(run) as folder:
        ours = tiny.saved_weights(folder.parent)
    halves = {key[len("weights/") : -len("@0")]: first[key] for key in first if key.startswith("weights/")}
    assert halves
    for name, rows in halves.items():
        assert torch.equal(ours[name], torch.cat([rows, second[f"weights/{name}@{len(rows)}"]]))


def test_format_1_rows_get_their_damping_again(capsys):
    stage = FIXTURES / "format-1-extra" / "adaptation" / "1-rows"
    with written_out(checkpoint_of(stage, 1)) as folder:
        torch.testing.assert_close(tiny.saved_weights(folder.parent), tiny.saved_weights(stage))
    assert "fitted again" in capsys.readouterr().err


def test_an_unfinished_adaptation_is_its_latest_stage(capsys):
    adaptation = FIXTURES / "format-1-extra" / "adaptation"
    data = adaptation / "data" / "text-held-out.jsonl"
    now, before = glotta.evaluate([adaptation, adaptation / "1-rows"], data)
    assert now.loss < before.loss
    assert "its stage 2-pretrain is used, at step 10 of" in capsys.readouterr().err


def test_a_checkpoint_that_cannot_be_removed_yet_does_not_stop_its_run(recipe_for, monkeypatch, capsys):
    """NFS keeps a file that is open under a hidden name, and its folder is then not empty."""
    rmtree = shutil.rmtree

    def busy(path, **options):
        if "step-00000001.removed" in str(path) and not options:
            raise OSError(39, "Directory not empty")
        rmtree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", busy)
    run = glotta.train(recipe_for(train={"steps": 3}, checkpoint={"every": 1, "keep": 1}))
    assert "step 1 cannot be removed yet" in capsys.readouterr().err
    assert list((run.folder / "checkpoints").iterdir()) == [checkpoint_of(run, 3)]
