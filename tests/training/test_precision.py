import pytest
import torch
from safetensors.torch import load_file

import glotta
from glotta.optim import loss_scale
from tests.support import tiny


def test_weights_move_in_bf16_at_a_rate_that_bf16_could_not_hold(recipe_for, base_model):
    run = glotta.train(recipe_for(train={"precision": "bf16", "learning_rate": 1e-6, "steps": 2}))
    before, after = load_file(base_model() / "model.safetensors"), tiny.saved_weights(run)
    name = "model.layers.0.mlp.up_proj.weight"
    assert after[name].dtype == torch.float32
    assert (after[name] != before[name]).float().mean() > 0.95
    assert (after[name].bfloat16() == before[name].bfloat16()).float().mean() > 0.95


@pytest.mark.parametrize("lora", [None, {}], ids=["all-weights", "lora"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_takes_the_fast_path_and_stays_near_fp32(recipe_for, tmp_path, capsys, precision, lora):
    recipe = recipe_for(lora=lora, train={"steps": 3})
    half = glotta.train(recipe, [f"train.precision={precision}", f"output={tmp_path / 'half'}"])
    assert "Not using" not in capsys.readouterr().err
    full = glotta.train(recipe)
    assert tiny.curve(half) == pytest.approx(tiny.curve(full), rel=0.01)
    assert tiny.curve(half, "grad_norm") == pytest.approx(tiny.curve(full, "grad_norm"), rel=0.05)


def test_an_fp16_overflow_skips_the_step_and_logs_it(recipe_for, base_model, monkeypatch, capsys):
    monkeypatch.setattr(loss_scale, "INITIAL_SCALE", 2.0**40)
    run = glotta.train(recipe_for(train={"precision": "fp16", "steps": 2}))
    assert [(line["skipped"], line["grad_norm"]) for line in tiny.metrics(run)] == [(True, None)] * 2
    assert "Step 1 is skipped" in capsys.readouterr().err
    torch.testing.assert_close(tiny.saved_weights(run), load_file(base_model() / "model.safetensors"), rtol=0, atol=0)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(recipe_for, cli, tmp_path):
    settings = {"steps": 20, "learning_rate": 1e12, "weight_decay": 1.0, "schedule": "constant", "warmup_steps": 0}
    status, _, error = cli("train", recipe_for(train=settings, checkpoint={"every": 1, "keep": 1}))
    (checkpoint,) = (tmp_path / "run" / "checkpoints").iterdir()
    assert status == 1
    assert f"The last checkpoint, {checkpoint}, is intact" in error
    tensors = {name: t for file in checkpoint.glob("*.safetensors") for name, t in load_file(file).items()}
    assert all(tensor.isfinite().all() for name, tensor in tensors.items() if name.startswith("weights/"))
    assert not (tmp_path / "run" / "model").exists()
