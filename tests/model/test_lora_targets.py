"""One rule for where LoRA goes, whatever the family."""

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import glotta
from tests.support import families, tiny
from tests.support.jobs import ready

ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}
DENSE = {"gate_proj", "up_proj", "down_proj"}
# peft has a rule of its own for these two, by which routers get LoRA and fused experts twice the rank.
SHARED_EXPERT = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED_EXPERT |= {"shared_expert_intermediate_size": 16, "num_hidden_layers": 3}


@pytest.fixture
def base_of(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.ARCHITECTURES, "qwen2_moe", tiny.ARCHITECTURES["qwen2"] | SHARED_EXPERT)
    return lambda name: (families if name in families.FAMILIES else tiny).save_model(tmp_path / "base", name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mixtral", ATTENTION | {"experts"}),
        ("gpt_oss", ATTENTION | {"experts"}),
        ("llama4", ATTENTION | DENSE | {"experts"}),
        ("gemma4_moe", ATTENTION | DENSE | {"experts"}),
        ("qwen2_moe", ATTENTION | DENSE | {"experts", "shared_expert_gate"}),
    ],
)
def test_experts_get_the_rank_and_routers_and_towers_nothing(recipe_for, base_of, name, expected):
    parts = glotta.check(recipe_for(base=base_of(name), lora={"rank": 3})).trained_modules
    assert parts.keys() == expected
    weights = load_file(base_of(name) / "model.safetensors") if name in ("gpt_oss", "llama4") else {}
    if stacks := [weight.shape for key, weight in weights.items() if key.endswith("_proj")]:
        assert parts["experts"] == sum(experts * 3 * (rows + columns) for experts, rows, columns in stacks)


@pytest.mark.parametrize("name", ["qwen2_moe", "gpt_oss"])
@pytest.mark.parametrize(
    ("targets", "stacks"), [(["q_proj"], 0), (["down_proj"], 1), (["experts"], 2), (sorted(DENSE), 2)], ids=str
)
def test_names_choose_experts_as_they_choose_dense_layers(recipe_for, base_of, name, targets, stacks):
    _, ours = ready(recipe_for(base=base_of(name), lora={"rank": 3, "targets": targets}))
    ranks = [len(weight) for key, weight in ours.strategy.trained.items() if ".0.mlp.experts." in key and "_A" in key]
    assert ranks == [4 * 3] * stacks


def test_peft_opens_the_adapter_as_it_trained_and_training_goes_on_with_dropout(recipe_for, base_of, tmp_path, capsys):
    base, settings = base_of("qwen2_moe"), {"steps": 2, "learning_rate": 0.01}
    first = glotta.train(recipe_for(base=base, lora={"rank": 2, "dropout": 0.1}, train=settings))
    said = " ".join(capsys.readouterr().err.split())
    assert "Weights that train in the adapter, by module: q_proj 384, " in said
    assert "lora.dropout applies to all targets but the experts" in said

    again = recipe_for(base=first.model, lora={"dropout": 0.1}, train=settings, output="second")
    model = ready(again)[1].scorer.model
    assert model.get_base_model().model.layers[0].self_attn.q_proj.lora_dropout["default"].p == 0.1
    second = glotta.train(again)
    in_peft = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), second.model)
    exported = AutoModelForCausalLM.from_pretrained(glotta.export(second, format="hf", output=tmp_path / "out").folder)
    ids = torch.arange(40, 60)[None]
    torch.testing.assert_close(exported(ids).logits, in_peft(ids).logits, atol=1e-4, rtol=0)


def test_a_name_that_only_a_tower_has_is_refused(recipe_for, base_of):
    with pytest.raises(glotta.UserError, match='the model has no module "fc1"'):
        glotta.check(recipe_for(base=base_of("gemma3"), lora={"targets": ["q_proj", "fc1"]}))
