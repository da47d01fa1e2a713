import json
import shutil

import pytest

from glotta.runs import RunFolder
from tests.support import tiny

FIXTURES = tiny.REPOSITORY / "tests" / "fixtures"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "format-1", tmp_path / "stored") / "lora-chat"


def spoiled(text, *changes):
    """The JSON emptied, cut and reshaped, and with each of `changes` made."""
    return ["", text[: len(text) // 2], "[]", "{}", "[" * 100_000, *(json.dumps(json.loads(text) | c) for c in changes)]


def refusals(cli, file, texts, commands):
    for text in texts:
        file.write_text(text)
        for command in commands:
            status, _, said = cli(*command)
            assert (status, f"{file} is damaged" in said) == (2, True), (text[:80], command, said)


def test_a_damaged_run_json_is_refused_by_every_command(run, tmp_path, cli):
    text = (run / "run.json").read_text()
    wrong = [{"run": json.loads(text)["run"] | {key: "x"}} for key in ("steps", "fingerprints", "started", "recipe")]
    data = run.parent / "chats.jsonl"
    commands = [
        ["train", run / "recipe.yaml"],
        ["report", run],
        ["generate", run, "--prompt", "a"],
        ["chat", run],
        ["eval", run, "--data", data],
        ["export", run, "--format", "hf", "--output", tmp_path / "out"],
        ["tokenizer", "stats", run, data],
        ["init", data, "--base", run],
    ]
    refusals(cli, run / "run.json", [""], commands)
    refusals(cli, run / "run.json", spoiled(text, {"finished": []}, {"run": None}, *wrong), commands[2:3])


def test_a_damaged_adaptation_json_is_refused(tmp_path, cli):
    file = tmp_path / "adaptation.json"
    text = (FIXTURES / "format-1-extra" / "adaptation" / file.name).read_text()
    texts = spoiled(text, {"request": []}, {"course": None}, {"before": {}}, {"made_from": 3})
    refusals(cli, file, texts, [["generate", tmp_path, "--prompt", "a"]])


def test_a_damaged_line_of_metrics_is_named(run, cli):
    lines = ['{"step": 1, "lo', '{"loss": 1}', '{"step": 1, "loss": 1}', '{"step": 1, "val_loss": []}']
    refusals(cli, run / "metrics.jsonl", [f"{line}\n" for line in lines], [["report", run]])


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "tokenizer_config.json"])
def test_damaged_settings_of_a_model_are_refused(run, cli, name):
    base = run.parent / "base"
    refusals(cli, base / name, ["", "{", "[]"], [["generate", base, "--prompt", "a"]])


@pytest.mark.parametrize("change", [{"files": []}, {"step": "x"}, {"source_tokens": 3}])
def test_a_manifest_of_the_wrong_shape_is_a_damaged_checkpoint(run, tmp_path, cli, change):
    file = RunFolder(run).checkpoint_at(3) / "checkpoint.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    status, _, said = cli("train", run / "recipe.yaml", f"output={tmp_path / 'new'}", "--from", file.parent)
    assert (status, "checkpoint.json is missing or unreadable" in said) == (2, True)
