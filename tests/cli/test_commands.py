import json
import os
import pty
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import glotta
from glotta.model import build
from tests.support import tiny
from tests.support.tiny import chat


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "glotta", *arguments]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), os.fdopen(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        try:
            while block := screen.read(4096):
                shown += block
        except OSError:  # how Linux says that the other end has closed
            pass
    return shown.decode()


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "glotta", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in result.stdout
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_check_prints_only_json_and_writes_no_run(recipe_for, cli, tmp_path):
    status, output, _ = cli("check", recipe_for(tiny.chats(5)), "train.epochs=2", "--json", "--show", 9)
    report = json.loads(output)
    assert (status, report["examples"], report["truncated"], report["dropped"]) == (0, 5, 0, 0)
    assert report["tokens"] == sum(len(sample["input_ids"]) for sample in report["samples"])
    assert report["target_tokens"] == sum(label != -100 for sample in report["samples"] for label in sample["labels"])
    assert [(each["name"], each["share"], each["passes"]) for each in report["sources"]] == [("data.jsonl", 1, 2)]
    assert not (tmp_path / "run").exists()


def test_targets_are_green_on_a_terminal_and_bracketed_elsewhere(recipe_for, cli):
    recipe = recipe_for([chat("the cat", "[red]a dog\x1b[2J")])
    assert "⟦[red]a dog\\x1b[2J<|im_end|>⟧" in cli("check", recipe)[1]
    assert "\x1b[32m[red]a dog" in on_a_terminal("check", recipe)


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(recipe_for, cli):
    _, output, error = cli("train", recipe_for())
    assert output == ""
    assert not {"\x1b", "\r"} & set(error)
    assert any(all(word in line for word in ("step 1/3", "loss", "tokens/s", "left")) for line in error.splitlines())
    assert "━" in on_a_terminal("train", recipe_for(), "--restart")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.learning_rat=1", 'Did you mean "learning_rate"?'),
        ("data.train=absent.jsonl", "absent.jsonl"),
        ("data.train=empty.jsonl", "empty.jsonl is empty"),
        ("data.train=broken.jsonl", 'broken.jsonl, line 2: role "narrator"'),
        ("data.train=mixed.jsonl", "mixed.jsonl, line 2: a document in a source of conversations"),
        ("model.base=./absent", "absent: no such folder"),
        ("model.base=.", "is not a model"),
        ("data.max_length=5", "no answer fits in data.max_length=5"),
        ("data.validation=50", "leaves nothing of data.jsonl to train on"),
        ("data.template=absent.jinja", "absent.jinja: No such file"),
        ("data.template=broken.jinja", "The chat template, line 1"),
        ("lora.targets=[q_proj, v_prog]", 'no module "v_prog"'),
        ("output=data.jsonl", "data.jsonl"),
    ],
)
def test_a_mistake_gives_status_2_before_any_weights_load(recipe_for, cli, tmp_path, monkeypatch, override, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(build, "load_model", None)
    tiny.write_jsonl(tmp_path / "empty.jsonl", [])
    tiny.write_jsonl(tmp_path / "broken.jsonl", [chat("a", "b"), {"messages": [{"role": "narrator", "content": "c"}]}])
    tiny.write_jsonl(tmp_path / "mixed.jsonl", [chat("a", "b"), {"text": "c"}])
    (tmp_path / "broken.jinja").write_text("{% for %}")
    status, _, error = cli("train", recipe_for(), override)
    assert status == 2
    assert message in error
    assert not (tmp_path / "run").exists()


def test_skipped_records_are_counted_and_listed_also_from_the_cache(recipe_for, cli):
    recipe = recipe_for([chat("a", "b"), {"messages": []}, chat("c", "d")], data={"on_bad_record": "skip"})
    for _ in range(2):
        _, output, error = cli("check", recipe, "--json")
        assert (json.loads(output)["examples"], json.loads(output)["dropped"]) == (2, 1)
        assert "data.jsonl, line 2" in error


def test_pickled_weights_load_only_when_the_recipe_allows_it(recipe_for, cli, tmp_path):
    base = tiny.save_model(tmp_path / "base")
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    status, _, error = cli("train", recipe_for(base=base))
    assert (status, "model.allow_pickle=true" in error) == (2, True)
    assert cli("train", recipe_for(base=base), "model.allow_pickle=true")[0] == 0


def test_a_second_job_in_one_process_says_and_learns_what_the_first_did(recipe_for, tmp_path, capsys):
    recipe, said = recipe_for([record | {"topic": "cats"} for record in tiny.chats(8)], lora={"dropout": 0.1}), []
    for name in ("first", "again"):
        capsys.readouterr()
        glotta.train(recipe, [f"output={tmp_path / name}"])
        said.append([line.split()[:3] for line in capsys.readouterr().err.splitlines() if name not in line])
    assert said[0] == said[1]
    assert '"topic"' in (tmp_path / "again" / "train.log").read_text()
    tiny.assert_same_weights(tmp_path / "first", tmp_path / "again")
