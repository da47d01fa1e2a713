"""What a result records of its base, and what a checkpoint records of the fit before the first step."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

import glotta
from glotta.runs import describe_file
from tests.support import tiny

BRIEFLY = {"lora": {"rank": 2}, "train": {"steps": 1, "learning_rate": 0.02}}


def said_by(model, **options):
    return glotta.generate(model, "the cat", max_new_tokens=4, **options)


def test_a_changed_base_is_refused_by_every_command_unless_it_is_allowed(recipe_for, tmp_path, cli):
    run = glotta.train(recipe_for(base=(base := tiny.save_model(tmp_path / "base")), **BRIEFLY))
    copy = shutil.copytree(run.model, tmp_path / "copy")
    tiny.save_model(base, initializer_range=0.3)
    for command, flag in [
        (["generate", copy, "--prompt", "the cat", "--max-new-tokens", 1], "--allow-changed-base"),
        (["eval", copy, "--data", tmp_path / "data.jsonl"], "--allow-changed-base"),
        (["export", copy, "--format", "hf", "--output", tmp_path / "out"], "--allow-changed-base"),
        (["train", recipe_for(base=copy, output="second", **BRIEFLY)], "model.allow_changed_base=true"),
    ]:
        for more, expected in ([], 2), ([flag], 0):
            status, _, said = cli(*command, *more)
            assert (status, f"{base} has changed since {copy} was trained" in " ".join(said.split())) == (
                expected,
                True,
            )
    said_by(tmp_path / "second")  # which was trained on the base as it is now


def test_a_base_that_has_only_moved_is_taken(recipe_for, tmp_path):
    run = glotta.train(recipe_for(base=(base := tiny.save_model(tmp_path / "base")), **BRIEFLY))
    expected, config = said_by(run), run.model / "adapter_config.json"
    config.write_text(config.read_text().replace(str(base), str(base.rename(tmp_path / "moved"))))
    assert said_by(run) == expected


def test_a_result_without_the_record_keeps_working_and_its_run_gives_a_warning(recipe_for, tmp_path, capsys):
    first = glotta.train(recipe_for(base=(base := tiny.save_model(tmp_path / "base")), output="first", **BRIEFLY))
    (first.model / "provenance.json").unlink()
    second = glotta.train(recipe_for(base=first.folder, **BRIEFLY))
    (second.model / "provenance.json").unlink()
    said_by(second)
    assert "may have changed" not in capsys.readouterr().err
    tiny.save_model(base, initializer_range=0.3)
    for run in (first, second):
        said_by(run)
        assert "may have changed since" in capsys.readouterr().err
    said_by(shutil.copytree(first.model, tmp_path / "copy"))  # nothing says what its base was


def test_a_qlora_adapter_exports_the_same_outside_its_run(recipe_for, tmp_path):
    run = glotta.train(recipe_for(model={"quantize": "nf4"}, **BRIEFLY))
    copy = shutil.copytree(run.model, tmp_path / "copy")
    (run.model / "provenance.json").unlink()
    inside, outside = (
        load_file(glotta.export(model, format="hf", output=tmp_path / name).folder / "model.safetensors")
        for name, model in {"inside": run, "outside": copy}.items()
    )
    torch.testing.assert_close(outside, inside, atol=0, rtol=0)


def test_a_resume_takes_the_damping_from_the_checkpoint_or_says_that_it_has_none(recipe_for, tmp_path, monkeypatch):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    recipe = recipe_for(base=base, model={"train_only": "new_tokens"}, train={"steps": 2, "schedule": "constant"})
    whole = glotta.train(recipe, [f"output={tmp_path / 'whole'}"])
    old = shutil.copytree(glotta.train(recipe, ["train.steps=1"]).folder, tmp_path / "old")

    (state,) = old.glob("checkpoints/*/*.safetensors")
    save_file({name: each.clone() for name, each in load_file(state).items() if "damping" not in name}, state)
    manifest = json.loads((path := state.with_name("checkpoint.json")).read_text())
    path.write_text(json.dumps(manifest | {"files": {state.name: describe_file(state)}}))
    tiny.assert_same_weights(glotta.train(recipe, [f"output={old}"]), whole)
    assert "is fitted again" in (old / "train.log").read_text()

    monkeypatch.setattr("glotta.training.setup._DAMPING_LENGTH", 9)  # a new fit would differ, as on other hardware
    tiny.assert_same_weights(glotta.train(recipe), whole)


def test_the_hidden_files_that_macos_leaves_are_not_taken_for_settings(base_model, tmp_path):
    copy = shutil.copytree(base_model(), tmp_path / "copy")
    (copy / "._model.safetensors.index.json").write_bytes(b"\0\5\26\7")
    assert said_by(copy) == said_by(base_model())
