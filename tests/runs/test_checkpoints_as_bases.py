"""A run that starts from another's checkpoint keeps a copy of it, and depends on that run no longer."""

import shutil
from unittest import mock

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

import glotta
from glotta.runs import RunFolder
from tests.support import tiny
from tests.support.checkpoints import checkpoint_of, stopped_at, written_out
from tests.support.processes import run_under_torchrun

TRAIN = {"steps": 4, "schedule": "constant", "warmup_steps": 0, "learning_rate": 0.01}


@pytest.fixture
def first(recipe_for, tmp_path):
    """A run of all weights that has stopped after step 2 of 4. Its recipe is first.yaml."""
    recipe = recipe_for(output="first", train=TRAIN, checkpoint={"every": 2, "keep": 1})
    return stopped_at(2, recipe.rename(tmp_path / "first.yaml"))


@pytest.fixture
def second(recipe_for):
    return lambda base, **more: recipe_for(base=base, lora={}, train=TRAIN, checkpoint={"every": 2}, **more)


def kept_in(run):
    return sorted(entry.name for entry in (run / "bases").iterdir())


@pytest.mark.parametrize("given", ["run", pytest.param("checkpoint", marks=pytest.mark.slow)])
def test_it_resumes_and_opens_after_the_first_run_has_moved_on_and_gone(first, second, tmp_path, capsys, given):
    recipe = second(first if given == "run" else checkpoint_of(first, 2))
    with written_out(first) as model:
        shutil.copytree(model, tmp_path / "plain")
    expected = glotta.train(recipe, [f"model.base={tmp_path / 'plain'}", f"output={tmp_path / 'expected'}"])

    run = stopped_at(2, recipe)
    glotta.train(tmp_path / "first.yaml")
    assert not checkpoint_of(first, 2).exists()
    tiny.assert_same_weights(glotta.train(recipe), expected)
    assert "which it began from" in capsys.readouterr().err

    shutil.rmtree(first)
    ids = torch.arange(40, 60)[None]
    ours, theirs = (AutoPeftModelForCausalLM.from_pretrained(each / "model")(ids) for each in (run, expected.folder))
    assert torch.equal(ours.logits, theirs.logits)
    moved = run.rename(tmp_path / "moved")
    answers = {glotta.generate(each, "a", max_new_tokens=9) for each in (moved, checkpoint_of(moved, 4), expected)}
    assert len(answers) == 1
    assert glotta.train(moved / "recipe.yaml", ["train.steps=5"]).steps == 5
    assert kept_in(moved) == ["first-step-2"]


def test_a_start_that_fails_leaves_no_copy_and_another_checkpoint_is_another_base(first, second, tmp_path):
    with pytest.raises(glotta.UserError, match="no module"):
        glotta.train(recipe := second(first), ["lora.targets=[nothing]"])
    assert not (tmp_path / "run").exists()

    RunFolder(tmp_path / "run").bases.add("first-step-2", str(first), "killed while it was written")
    run = stopped_at(2, recipe)
    glotta.train(tmp_path / "first.yaml")
    with pytest.raises(glotta.UserError, match=r"model\.base: the contents differ"):
        glotta.train(recipe, [f"model.base={checkpoint_of(first, 4)}"])
    assert kept_in(run) == ["first-step-2"]


@pytest.mark.slow
def test_a_restart_takes_the_newest_checkpoint_and_the_old_run_keeps_its_own(first, second, tmp_path):
    run = glotta.train(recipe := second(first)).folder
    before = glotta.evaluate(run, tmp_path / "data.jsonl").loss
    glotta.train(recipe, restart=True)
    stopped_at(4, tmp_path / "first.yaml", "train.steps=6")
    glotta.train(recipe, restart=True)
    asides = [tmp_path / "run.old-1", tmp_path / "run.old-2"]
    assert [kept_in(each) for each in (*asides, run)] == [["first-step-2"], ["first-step-2.2"], ["first-step-4"]]
    oldest, old, new = glotta.evaluate([*asides, run], tmp_path / "data.jsonl")
    assert before == oldest.loss == old.loss != new.loss


@pytest.mark.slow
def test_continuing_in_a_new_output_takes_the_copy_along(first, second, tmp_path):
    run = glotta.train(recipe := second(first))
    shutil.rmtree(first)
    overrides = [f"output={tmp_path / 'branch'}"]
    branch = glotta.train(recipe, overrides, from_checkpoint=checkpoint_of(run, 2))
    tiny.assert_same_weights(branch, run)
    shutil.rmtree(run.folder)
    assert glotta.train(recipe, [*overrides, "train.steps=5"]).steps == 5


@pytest.mark.slow
def test_every_process_trains_on_the_one_copy(first, second, tmp_path):
    expected = glotta.train(recipe := second(first), [f"output={tmp_path / 'expected'}"])
    run_under_torchrun(2, [{"recipe": recipe, "overrides": ["train.strategy=fsdp"]}], tmp_path)
    assert tiny.curve(tmp_path / "run") == pytest.approx(tiny.curve(expected), rel=1e-4)


@pytest.mark.slow
def test_an_unfinished_run_lends_its_tokenizer(first, recipe_for):
    model = {"base": None, "architecture": "llama", "config": tiny.SMALL | {"intermediate_size": 32}}
    run = glotta.train(recipe_for(model=model | {"tokenizer": str(first)}, train={"steps": 1}))
    assert (run.model / "tokenizer.json").read_bytes() == (
        run.folder / "bases/first-step-2/model/tokenizer.json"
    ).read_bytes()


@pytest.mark.slow
def test_an_adaptation_keeps_its_copy_through_a_restart_a_move_and_a_resume(first, tmp_path, monkeypatch):
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(3000), encoding="utf-8")
    options = {"text": text, "tokens": 2000, "new_tokens": 0}
    expected = shutil.copytree(glotta.adapt(first, **options, output=tmp_path / "out"), tmp_path / "expected")
    with monkeypatch.context() as patch:
        patch.setattr("glotta.training.step.Stepper.update", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            glotta.adapt(first, **options, output=tmp_path / "out", restart=True)
    shutil.rmtree(first)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    tiny.assert_same_weights(glotta.adapt(first, **options, output=moved), expected)


@pytest.mark.slow
def test_the_tokenizer_commands_take_an_unfinished_run(first, base_model, tmp_path):
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(500), encoding="utf-8")
    assert glotta.tokenizer_stats(first, text).tokens == glotta.tokenizer_stats(base_model(), text).tokens
    extended = load_file(
        glotta.extend_tokenizer(first, text, new_tokens=5, output=tmp_path / "out") / "model.safetensors"
    )
    (state,) = map(load_file, checkpoint_of(first, 2).glob("*.safetensors"))
    assert torch.equal(extended["model.norm.weight"], state["weights/model.norm.weight"])
