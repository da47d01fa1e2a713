"""LoRA's default targets in models whose mixers read some of their layers' weights."""

import pytest

import glotta
from tests.support import tiny
from tests.support.plain import loss_in_peft

RECORDS = tiny.chats(2, longest=3)
HYBRID = tiny.SMALL | {"intermediate_size": 64, "num_key_value_heads": 2, "mamba_d_state": 4}
SHAPES = {
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4},
    "mamba2": {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_heads": 8,
        "head_dim": 8,
        "state_size": 4,
        "n_groups": 1,
    },
    "jamba": HYBRID | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "use_mamba_kernels": False},
}
SHAPES["mamba2"]["chunk_size"] = 16


@pytest.fixture
def recipe_on(recipe_for, tmp_path, monkeypatch):
    def write(architecture):
        monkeypatch.setitem(tiny.ARCHITECTURES, architecture, SHAPES[architecture])
        base, train = tiny.save_model(tmp_path / "base", architecture), {"steps": 1, "learning_rate": 0.01}
        return recipe_for(RECORDS, base, lora={}, data={"validation": "data.jsonl"}, train=train)

    return write


@pytest.mark.parametrize("architecture", SHAPES)
def test_every_default_target_learns_and_peft_gets_the_same_loss(recipe_on, architecture):
    run = glotta.train(recipe_on(architecture))
    assert {bool(weight.any()) for name, weight in tiny.saved_weights(run).items() if "lora_B" in name} == {True}
    assert loss_in_peft(run, RECORDS) == pytest.approx(run.val_loss, rel=1e-5)


def test_a_mixer_trains_on_a_quantized_base(recipe_on):
    before, after = tiny.curve(glotta.train(recipe_on("mamba"), ["model.quantize=nf4"]), "val_loss")
    assert after < before


def test_a_stored_run_keeps_its_targets(recipe_on, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr("glotta.model.adapters.targets.unadaptable", lambda _: [])
        names = tiny.saved_weights(glotta.train(recipe := recipe_on("jamba"))).keys()
    assert tiny.saved_weights(glotta.train(recipe, ["train.steps=2"])).keys() == names
