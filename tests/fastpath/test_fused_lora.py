"""Fused LoRA inside a model: on quantized bases, with dropout, and with siblings computed together."""

from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

from benchmarks.gpu.plain import rounded_to
from glotta.fastpath import lora
from tests.support import tiny
from tests.support.jobs import first_step_loss, ready
from tests.support.plain import chatml_example, mean_loss, plain_model

WIDE = {"hidden_size": 64, "intermediate_size": 128}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"), "qwen2", **WIDE)


def with_a_learned_adapter(recipe, *overrides):
    plan, stepper = ready(recipe, *overrides)
    generator = torch.Generator().manual_seed(0)
    for name, weight in stepper.strategy.trained.items():
        if "lora_B" in name:
            weight.data.normal_(std=0.05, generator=generator)
    return stepper, plan.inputs.order.batch_at(1)


def gradients_of(stepper):
    return {name: weight.grad for name, weight in stepper.strategy.trained.items()}


@pytest.mark.parametrize("kind", ["nf4", "int8"])
def test_a_quantized_base_trains_as_peft_does_on_the_rounded_weights(recipe_for, base, kind):
    records = tiny.chats(6)
    recipe = recipe_for(records, base, lora={"rank": 4, "alpha": 8}, train={"batch_size": 6})
    ours, batch = with_a_learned_adapter(recipe, f"model.quantize={kind}")
    assert ours.scorer.path.fused_lora
    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")
    plain = get_peft_model(rounded_to(kind, plain_model(base), torch.float32), config)
    for name, weight in ours.strategy.trained.items():
        plain.get_parameter(name).data.copy_(weight)
    tokenizer = AutoTokenizer.from_pretrained(base)
    expected = mean_loss(plain, [chatml_example(tokenizer, record["messages"]) for record in records])
    expected.backward()
    assert first_step_loss(ours, batch) == pytest.approx(expected.item(), rel=1e-5)
    for name, gradient in gradients_of(ours).items():
        torch.testing.assert_close(gradient, plain.get_parameter(name).grad, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("other", ["activation_checkpointing", "compile"])
def test_the_same_values_are_dropped_when_layers_are_recomputed_or_compiled(recipe_for, base, capsys, other):
    recipe = recipe_for(base=base, lora={"rank": 4, "dropout": 0.3}, train={"activation_checkpointing": False})
    found = []
    for value in ("false", "true"):
        stepper, batch = with_a_learned_adapter(recipe, "model.quantize=nf4", f"train.{other}={value}")
        stepper.scorer.take(replace(stepper.scorer.path, trims_last_layer=False))
        found.append((first_step_loss(stepper, batch), gradients_of(stepper)))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)
    assert "torch.compile" not in capsys.readouterr().err


def test_projections_of_one_input_are_one_call(recipe_for, base, monkeypatch):
    ours, batch = with_a_learned_adapter(recipe_for(base=base, lora={"dropout": 0.1}, train={"batch_size": 1}))
    calls, fused_lora = [], lora.fused_lora
    monkeypatch.setattr(
        lora, "fused_lora", lambda x, each, *rest: calls.append(len(each)) or fused_lora(x, each, *rest)
    )
    first_step_loss(ours, batch)
    assert calls == [3, 1, 2, 1] * ours.scorer.model.config.num_hidden_layers


def test_a_sibling_that_is_given_another_input_computes_for_that_one(recipe_for, base):
    ours, _ = with_a_learned_adapter(recipe_for(base=base, lora={}))
    attention = ours.scorer.model.get_base_model().model.layers[0].self_attn
    one, other = torch.randn(2, 1, 5, 64)
    found = attention.q_proj(one), attention.k_proj(other), attention.v_proj(one)
    lora.set_fused_lora(ours.scorer.model, False, "default")
    torch.testing.assert_close(found, (attention.q_proj(one), attention.k_proj(other), attention.v_proj(one)))


def test_int8_is_fused_although_rounding_its_inputs_would_change_the_loss_much(recipe_for, tmp_path):
    model = plain_model(base := tiny.save_model(tmp_path / "base", **WIDE))
    for layer in model.model.layers:  # as real models have, a few channels that are far larger than the others
        layer.input_layernorm.weight.data[0] = 200
        for name in ("q_proj", "k_proj", "v_proj"):
            layer.self_attn.get_submodule(name).weight.data[:, 0] = 0
    model.save_pretrained(base)
    assert ready(recipe_for(base=base, lora={}), "model.quantize=int8")[1].scorer.path.fused_lora
