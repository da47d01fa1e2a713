"""A run of format 1, stopped halfway. Every release must resume it: never write these files again."""

import json
import shutil

import pytest

import glotta
from tests import tiny

FIXTURE = tiny.REPOSITORY / "tests" / "fixtures" / "format-1"


@pytest.mark.parametrize("name", ["lora-chat", "sharded-mixture"])
def test_a_run_of_format_1_continues_its_curve(tmp_path, name):
    copy = shutil.copytree(FIXTURE, tmp_path / "copy")
    run = glotta.train(copy / f"{name}.yaml")
    expected = json.loads((copy / f"{name}.expected.json").read_text())
    assert "Continuing from" in (run.folder / "train.log").read_text()
    assert tiny.curve(run) == pytest.approx(expected["loss"], rel=1e-4)
    assert tiny.curve(run, "val_loss") == pytest.approx(expected["val_loss"], rel=1e-4)
