import pytest
import torch
import yaml

import glotta
from glotta.hardware.devices import choose_device
from glotta.hardware.world import World
from tests.support import tiny


@pytest.fixture
def t4(monkeypatch):
    """What PyTorch says on a machine with two cards that have no bf16."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla T4")


@pytest.mark.skipif(torch.accelerator.is_available(), reason="this machine has an accelerator")
@pytest.mark.parametrize("command", ["train", "check"])
@pytest.mark.parametrize("asked", ["--device=cuda", "train.device=cuda", "--device=mps"])
def test_a_device_that_is_absent_is_refused_with_the_remedy(recipe_for, cli, tmp_path, command, asked):
    status, _, error = cli(command, recipe_for(), asked)
    assert status == 2
    assert f"train.device is {asked.partition('=')[2]}, and " in error
    assert "set train.device to auto or cpu" in error
    assert not (tmp_path / "run").exists()


def test_bf16_is_refused_on_a_card_that_lacks_it(recipe_for, cli, t4):
    status, _, error = cli("train", recipe_for(), "train.precision=bf16", "--devices=1")
    assert (status, error.strip()) == (2, "train.precision is bf16, which the Tesla T4 lacks.\nSet it to fp16 or auto.")


def test_the_cpu_is_one_process_however_many_gpus_there_are(t4):
    assert World.planned(choose_device()).size == 2
    assert World.planned(choose_device("cpu")).size == 1


def test_the_cpu_can_be_chosen_on_a_mac_and_on_resume(recipe_for, tmp_path, monkeypatch):
    recipe = recipe_for(train={"steps": 2, "schedule": "constant", "warmup_steps": 0})
    expected = glotta.train(recipe, ["train.steps=4", f"output={tmp_path / 'whole'}"])
    glotta.train(recipe)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device().type == "mps"
    run = glotta.train(recipe, ["train.steps=4", "train.device=cpu"])
    assert yaml.safe_load((run.folder / "recipe.yaml").read_text())["train"]["device"] == "cpu"
    assert tiny.curve(run) == pytest.approx(tiny.curve(expected), rel=1e-4)
