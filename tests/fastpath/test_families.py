"""The fast paths of recent families give the loss and the gradients of the published class on each example alone."""

from contextlib import nullcontext

import pytest
import torch
from transformers import AutoTokenizer

from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from tests.support import families, tiny
from tests.support.jobs import first_step_loss, ready
from tests.support.plain import chatml_example

CASES = [(name, nullcontext) for name in families.FAMILIES if name not in ("phi3", "qwen3_5_moe")]
CASES += [(name, cuda_on_cpu) for name in ("gemma4", "gpt_oss")]


def summed_loss(model, ids, labels):
    logits = model(input_ids=torch.tensor([ids])).logits[0]
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(labels[1:]), reduction="sum")


@pytest.mark.parametrize(("name", "device"), CASES, ids=[f"{name}-{device.__name__}" for name, device in CASES])
def test_a_packed_step_equals_each_example_alone(recipe_for, tmp_path, name, device):
    # Llama 4's temperature rises beyond the probe's rows, and within these.
    base = families.save_model(tmp_path / "base", name, **{"floor_scale": 64} if name == "llama4" else {})
    records = tiny.instructed(words=30)[:3] + tiny.chats(3)
    with device():
        plan, ours = ready(recipe_for(records, base, train={"batch_size": 6, "activation_checkpointing": True}))
        loss = first_step_loss(ours, plan.inputs.order.batch_at(1))
    assert (ours.scorer.path.layout, ours.scorer.path.fused_norms) == ("packed", True)

    plain = families.published_class(name).from_pretrained(base, attn_implementation="eager")
    examples = [chatml_example(AutoTokenizer.from_pretrained(base), record["messages"]) for record in records]
    targets = sum(label != -100 for _, labels in examples for label in labels)
    expected = sum(summed_loss(plain, *example) for example in examples) / targets
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    gradients = {key: weight.grad for key, weight in plain.named_parameters() if weight.grad is not None}
    assert ours.strategy.trained.keys() == gradients.keys()  # which leaves the towers out
    whole = torch.nn.utils.get_total_norm(gradients.values())
    for key, weight in ours.strategy.trained.items():
        assert (weight.grad - gradients[key]).norm() <= 2e-3 * gradients[key].norm() + 1e-6 * whole, key
