"""Runs and an adaptation of format 1, stopped halfway. Every release must resume them: never write them again."""

import json
import shutil

import pytest

import glotta
from tests.support import tiny

FIXTURES = tiny.REPOSITORY / "tests" / "fixtures"


def shapes_of(folder):
    return {name: list(weight.shape) for name, weight in tiny.saved_weights(folder).items()}


def resumed(tmp_path, fixture, name):
    copy = shutil.copytree(FIXTURES / fixture, tmp_path / "copy")
    run = glotta.train(copy / f"{name}.yaml")
    expected = json.loads((copy / f"{name}.expected.json").read_text())
    assert "Continuing from" in (run.folder / "train.log").read_text()
    assert tiny.curve(run) == pytest.approx(expected["loss"], rel=1e-4)
    assert tiny.curve(run, "val_loss") == pytest.approx(expected["val_loss"], rel=1e-4)
    return run, expected


@pytest.mark.parametrize("name", ["lora-chat", "sharded-mixture"])
def test_a_run_of_format_1_continues_its_curve(tmp_path, name):
    resumed(tmp_path, "format-1", name)


@pytest.mark.parametrize("name", ["grown-vocabulary", "grown-vocabulary-lora", "wrapper-lora"])
def test_a_run_of_format_1_keeps_its_shapes_and_targets(tmp_path, name):
    run, expected = resumed(tmp_path, "format-1-extra", name)
    assert shapes_of(run) == expected["shapes"]


@pytest.mark.parametrize("name", ["qwen3_5-lora", "gpt_oss-lora", "mixtral-lora", "gemma3-full"])
def test_a_run_of_format_1_keeps_its_class_and_what_it_trained_of_experts_routers_and_towers(tmp_path, name):
    run, expected = resumed(tmp_path, "format-1-families", name)
    assert shapes_of(run) == expected["shapes"]


def test_an_adaptation_of_format_1_goes_on_through_its_stages(tmp_path, monkeypatch):
    monkeypatch.setattr("glotta.planning.plan.best_precision", lambda _: "fp32")  # as where the curves were recorded
    copy = shutil.copytree(FIXTURES / "format-1-extra", tmp_path / "copy")
    chat_stage = copy / "adaptation" / "3-chat.yaml"  # it names the user's own file, which has moved
    chat_stage.write_text(chat_stage.read_text().replace("/data/chats.jsonl", "../chats.jsonl"))
    files = {"text": copy / "text.txt", "replay": copy / "replay.jsonl", "chat": copy / "chats.jsonl"}
    result = glotta.adapt(copy / "base", **files, tokens=4000, new_tokens=20, output=copy / "adaptation")

    expected, summary = json.loads((copy / "adaptation.expected.json").read_text()), result.summary
    assert "Continuing from" in (result.folder / "2-pretrain" / "train.log").read_text()
    assert (summary.stages, summary.new_tokens) == (expected["stages"], expected["new_tokens"])
    for stage, curve in expected["loss"].items():
        assert tiny.curve(result.folder / stage) == pytest.approx(curve, rel=1e-4)
    assert shapes_of(result) == expected["shapes"]
    assert summary.after.bits_per_byte == pytest.approx(expected["bits_per_byte"], rel=1e-4)


def test_a_run_of_format_1_whose_file_has_changed_is_refused(tmp_path):
    copy = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    (copy / "chats.jsonl").write_text((copy / "chats.jsonl").read_text().replace("cat", "dog"))
    with pytest.raises(glotta.UserError, match=r"data\.train: the contents differ"):
        glotta.train(copy / "lora-chat.yaml")


def test_a_finished_run_whose_data_now_reads_otherwise_says_so(recipe_for, tmp_path, capsys):
    run = glotta.train(recipe := recipe_for(tiny.chats(4), train={"steps": 1}))
    record = json.loads((file := run.folder / "run.json").read_text())
    del record["run"]["file_fingerprints"]
    file.write_text(json.dumps(record))
    tiny.write_jsonl(tmp_path / "data.jsonl", [chat | {"label": n > 0} for n, chat in enumerate(tiny.chats(4))])
    glotta.train(recipe)
    assert "or its files have changed" in " ".join(capsys.readouterr().err.split())


def test_a_run_of_format_1_whose_marks_were_ignored_goes_on_to_its_last_step_and_says_so(tmp_path, capsys):
    """The first release gave the same tokens with these labels as without them."""
    copy = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    records = map(json.loads, (copy / "chats.jsonl").read_text().splitlines())
    tiny.write_jsonl(copy / "chats.jsonl", [record | {"label": n % 2 == 0} for n, record in enumerate(records)])
    run, expected = glotta.train(copy / "lora-chat.yaml"), json.loads((copy / "lora-chat.expected.json").read_text())
    assert "data.train gives other tokens than when this run began" in capsys.readouterr().err
    assert (len(tiny.curve(run)), tiny.curve(run)[0]) == (len(expected["loss"]), pytest.approx(expected["loss"][0]))

    tiny.write_jsonl(copy / "chats.jsonl", [tiny.chat("a", "b") | {"label": n > 0} for n in range(20)])
    with pytest.raises(glotta.UserError, match="the contents differ"):  # its files are recorded by now
        glotta.train(copy / "lora-chat.yaml")
