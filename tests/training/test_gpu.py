"""The CUDA path, against the plain model in fp32. `pytest -m gpu` runs these alone."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import glotta
from glotta.kernels.attention import flash_attention, plain_attention
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, mean_loss, plain_model
from tests.support.tensors import after_prefixes, random_tensors
from tests.support.tiny import instructed

LENGTHS, KEY_LENGTHS = (300, 1, 129), (300, 200, 140)


def through_flash(device):
    inputs = random_tensors((1, 6, sum(LENGTHS), 64), *[(1, 2, sum(KEY_LENGTHS), 64)] * 2)
    moved = [tensor.detach().to(device, torch.bfloat16).requires_grad_() for tensor in inputs]
    bounds = [torch.tensor(np.cumsum([0, *each]), dtype=torch.int32).to(device) for each in (LENGTHS, KEY_LENGTHS)]
    return inputs, moved, flash_attention(*moved, bounds, (max(LENGTHS), max(KEY_LENGTHS)), causal=True)


def test_flash_attention_is_called_with_shapes_that_pytorch_takes():
    _, moved, output = through_flash("meta")
    assert output.shape == (1, sum(LENGTHS), 6, 64)
    assert [gradient.shape for gradient in torch.autograd.grad(output.sum(), moved)] == [x.shape for x in moved]


@pytest.mark.gpu
def test_flash_attention_equals_attention_under_a_mask():
    inputs, moved, fast = through_flash("cuda")
    plain = plain_attention(*inputs, after_prefixes(LENGTHS, KEY_LENGTHS)).transpose(1, 2)
    upstream = torch.randn(plain.shape)
    found = [fast, *torch.autograd.grad(fast, moved, upstream.to(fast))]
    for ours, expected in zip(found, [plain, *torch.autograd.grad(plain, inputs, upstream)], strict=True):
        assert (ours.float().cpu() - expected).norm() < 0.02 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("tf32", 2e-3), ("bf16", 2e-2), ("fp16", 5e-3)])
def test_training_starts_at_the_plain_models_loss_and_learns(recipe_for, base_model, precision, tolerance, compiled):
    records, tokenizer = instructed(), AutoTokenizer.from_pretrained(base_model())
    settings = {"steps": 8, "batch_size": 6, "optimizer": "muon", "learning_rate": 1e-2, "precision": precision}
    run = glotta.train(recipe_for(records, train=settings | {"compile": compiled}), devices=1)
    expected = mean_loss(plain_model(base_model()), [chatml_example(tokenizer, r["messages"]) for r in records]).item()
    assert tiny.curve(run)[0] == pytest.approx(expected, rel=tolerance)
    assert tiny.curve(run)[-1] < 0.9 * expected
    assert not any(word in (run.folder / "train.log").read_text() for word in ("Not using", "without torch.compile"))


@pytest.mark.gpu
def test_the_passes_of_a_step_never_wait_for_the_device(recipe_for):
    plan, ours = ready(recipe_for(instructed(), lora={"rank": 4}, train={"batch_size": 6, "precision": "bf16"}))
    assert ours.scorer.path.kernel == "flash"
    units = [unit for example in plan.inputs.order.batch_at(1) for unit in ours.objective.units(example, ())]
    torch.cuda.set_sync_debug_mode("error")
    try:
        (loss,) = ours.strategy.backward(units, 1.0, is_last=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
