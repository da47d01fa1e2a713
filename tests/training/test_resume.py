import json
import shutil

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import glotta
from glotta.training.progress.monitor import Monitor
from tests.support import tiny


class Killed(BaseException):
    pass


@pytest.fixture
def train_until(monkeypatch):
    """Trains, and dies just after the given step has been logged."""

    def run(step, recipe, *overrides, **options):
        original = Monitor.step

        def dying(self, position, *outcome):
            original(self, position, *outcome)
            if position.step == step:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(Monitor, "step", dying)
            with pytest.raises(Killed):
                glotta.train(recipe, overrides, **options)

    return run


@pytest.fixture
def recipe(recipe_for):
    return recipe_for(
        tiny.chats(22),
        lora={"rank": 4, "dropout": 0.2},
        data={"validation": 3},
        train={"epochs": 2, "learning_rate": 1e-2, "eval_every": 3, "micro_batch_tokens": 100},
        checkpoint={"every": 2, "keep": 10},
    )


@pytest.fixture
def undisturbed(recipe, tmp_path):
    return glotta.train(recipe, [f"output={tmp_path / 'undisturbed'}"])


def history(run):
    return [{key: value for key, value in line.items() if key != "seconds"} for line in tiny.metrics(run, "step")]


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("overrides", [[], ["lora=null"], ["train.precision=fp16"]], ids=["lora", "full", "fp16"])
def test_a_run_stopped_again_and_again_ends_like_one_that_was_not(recipe, train_until, tmp_path, overrides):
    expected = glotta.train(recipe, [*overrides, f"output={tmp_path / 'undisturbed'}"])
    for step in (1, 3, 5, 9):
        train_until(step, recipe, *overrides)
    run = glotta.train(recipe, overrides)
    tiny.assert_same_weights(run, expected)
    assert history(run) == history(expected)


def test_a_run_resumes_after_its_folder_data_and_base_have_moved(
    recipe, undisturbed, train_until, base_model, tmp_path
):
    train_until(5, recipe)
    (tmp_path / "run").rename(tmp_path / "moved")
    (tmp_path / "data.jsonl").rename(tmp_path / "renamed.jsonl")
    base = shutil.copytree(base_model(), tmp_path / "base")
    moved = [f"output={tmp_path / 'moved'}", f"data.train={tmp_path / 'renamed.jsonl'}", f"model.base={base}"]
    tiny.assert_same_weights(glotta.train(recipe, moved), undisturbed)


def test_the_resolved_recipe_has_no_auto_left_and_resumes_its_own_run(recipe, undisturbed, train_until, tmp_path):
    train_until(5, recipe)
    resolved = tmp_path / "run" / "recipe.yaml"
    assert "auto" not in [value for part in yaml.safe_load(resolved.read_text()).values() for value in _values(part)]
    tiny.assert_same_weights(glotta.train(resolved), undisturbed)


def _values(part):
    return part.values() if isinstance(part, dict) else [part]


def test_a_finished_run_is_left_untouched(recipe, cli, tmp_path):
    glotta.train(recipe)
    before = contents(tmp_path / "run")
    status, _, error = cli("train", recipe)
    assert (status, contents(tmp_path / "run")) == (0, before)
    assert "already finished" in error


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("train.learning_rate=0.5", "train.learning_rate: was 0.01, now 0.5"),
        ("train.learning_rate=null", "train.learning_rate: was 0.01, now 0.0002"),
        ("seed=1", "seed: was 42, now 1"),
        ("lora=null", "lora: was set, now absent"),
        ("train.epochs=1", "train.epochs=1 is shorter than the run's train.epochs=2"),
        ("data.system_prompt=Be brief", "data.system_prompt: was null"),
    ],
)
def test_a_different_recipe_is_refused_by_name(recipe, train_until, cli, tmp_path, override, difference):
    train_until(3, recipe)
    before = contents(tmp_path / "run")
    status, _, error = cli("train", recipe, override)
    assert (status, contents(tmp_path / "run")) == (2, before)
    assert difference in error


def test_edited_data_and_another_base_are_refused(recipe, train_until, tmp_path):
    train_until(3, recipe)
    other = tiny.save_model(tmp_path / "other", initializer_range=0.1)
    with pytest.raises(glotta.UserError, match=r"model\.base: the contents differ"):
        glotta.train(recipe, [f"model.base={other}"])
    tiny.write_jsonl(tmp_path / "data.jsonl", tiny.chats(22, seed=1))
    with pytest.raises(glotta.UserError, match=r"data\.train: the contents differ"):
        glotta.train(recipe)


def test_a_finished_run_can_be_made_longer(recipe, capsys):
    glotta.train(recipe)
    run = glotta.train(recipe, ["train.steps=13", "train.eval_every=100", "checkpoint.keep=1"])
    assert [line["step"] for line in tiny.metrics(run)] == list(range(1, 14))
    assert "grows from 10 to 13 steps" in capsys.readouterr().err
    assert [path.name for path in (run.folder / "checkpoints").iterdir()] == ["step-00000013"]


def test_from_continues_a_chosen_checkpoint_in_a_new_output(recipe, undisturbed, train_until):
    checkpoint, before = undisturbed.folder / "checkpoints" / "step-00000004", contents(undisturbed.folder)
    train_until(7, recipe, from_checkpoint=checkpoint)
    run = glotta.train(recipe, from_checkpoint=checkpoint)
    tiny.assert_same_weights(run, undisturbed)
    assert history(run) == history(undisturbed)
    assert contents(undisturbed.folder) == before
    with pytest.raises(glotta.UserError, match="needs a new output"):
        glotta.train(recipe, from_checkpoint=checkpoint.with_name("step-00000002"))


def test_restart_moves_the_old_run_aside(recipe, tmp_path):
    old = tiny.curve(glotta.train(recipe))
    new = glotta.train(recipe, ["train.steps=2"], restart=True)
    assert (tiny.curve(tmp_path / "run.old-1"), new.steps) == (old, 2)


def test_a_folder_of_other_files_is_never_taken_over(recipe, tmp_path):
    tiny.write_jsonl(tmp_path / "run" / "thesis.jsonl", [{}])
    with pytest.raises(glotta.UserError, match=r"is not a run, and holds thesis\.jsonl"):
        glotta.train(recipe, restart=True)


@pytest.mark.parametrize("damage", ["flipped", "truncated", "missing", "manifest"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(recipe, undisturbed, train_until, tmp_path, capsys, damage):
    train_until(7, recipe)
    newest = tmp_path / "run" / "checkpoints" / "step-00000006"
    file = newest / "checkpoint.json" if damage == "manifest" else next(newest.glob("*.safetensors"))
    raw = file.read_bytes()
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(raw[:-1] + bytes([raw[-1] ^ 1]) if damage == "flipped" else raw[: len(raw) // 2])
    tiny.assert_same_weights(glotta.train(recipe), undisturbed)
    assert f"Warning: {newest} is damaged" in capsys.readouterr().err


def test_a_checkpoint_of_a_later_format_asks_for_an_upgrade(recipe, train_until, tmp_path):
    train_until(3, recipe)
    manifest = tmp_path / "run" / "checkpoints" / "step-00000002" / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(glotta.UserError, match="Upgrade glotta"):
        glotta.train(recipe)


def test_tensorboard_shows_each_step_once_after_a_resume(recipe, train_until):
    train_until(5, recipe, "log.to=tensorboard")
    run = glotta.train(recipe, ["log.to=tensorboard"])
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(range(1, 11))
    assert [event.value for event in events] == pytest.approx(tiny.curve(run))


def test_a_new_key_that_rules_out_an_earlier_choice_is_refused_by_name(recipe, train_until):
    train_until(3, recipe)
    with pytest.raises(glotta.UserError, match=r"train\.cycles: was null, now 3"):
        glotta.train(recipe, ["train.cycles=3"])


def test_a_finished_run_without_checkpoints_is_not_trained_over(recipe):
    shutil.rmtree(glotta.train(recipe).folder / "checkpoints")
    with pytest.raises(glotta.UserError, match="no checkpoint left"):
        glotta.train(recipe, ["train.epochs=3"])


def test_restart_through_a_link_keeps_the_run_at_the_links_target(recipe, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "run").symlink_to(tmp_path / "disk")
    for restart in (False, True):
        glotta.train(recipe, ["train.steps=1"], restart=restart)
    assert (tmp_path / "run").is_symlink()
    assert all((tmp_path / name / "model").is_dir() for name in ("disk", "disk.old-1"))


def test_the_best_checkpoint_is_carried_into_a_new_output_and_passed_over_if_damaged(recipe, tmp_path, capsys):
    worsening = [
        "lora=null",
        "train.learning_rate=1",
        "train.schedule=constant",
        "train.eval_every=1",
        "checkpoint.keep_best=true",
    ]
    first = glotta.train(recipe, [*worsening, f"output={tmp_path / 'first'}"])
    best = min(tiny.metrics(first, "val_loss")[1:], key=lambda line: line["val_loss"])["step"]
    assert best < 10
    last = first.folder / "checkpoints" / "step-00000010"
    tiny.assert_same_weights(glotta.train(recipe, worsening, from_checkpoint=last), first)

    next((first.folder / "checkpoints" / f"step-{best:08d}").glob("*.safetensors")).unlink()
    glotta.train(recipe, [*worsening, f"output={first.folder}", "train.steps=11"])
    assert "Trying the next best" in capsys.readouterr().err
