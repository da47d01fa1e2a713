import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import glotta
from tests.support import tiny


def changed(folder, **factors):
    weights = load_file(file := folder / "model.safetensors")
    for part, factor in factors.items():
        weights |= {name: weight * factor for name, weight in weights.items() if part in name}
    save_file(weights, file, {"format": "pt"})
    return folder


@pytest.mark.parametrize(("type", "dtype"), [("BF16", torch.bfloat16), ("f16", torch.float16)])
def test_the_weights_are_those_of_the_merged_model_rounded_once(recipe_for, base_model, tmp_path, type, dtype):
    run = glotta.train(recipe_for(base=base_model("qwen2"), lora={}, train={"steps": 2, "learning_rate": 0.02}))
    result = glotta.export(run, format="HF", type=type, output=tmp_path / "out")
    merged = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base_model("qwen2")), run.model)
    expected, found = merged.merge_and_unload().state_dict(), load_file(result.folder / "model.safetensors")

    assert expected.keys() - found.keys() == {"lm_head.weight"}  # it is tied
    assert {weight.dtype for weight in found.values()} == {dtype}
    assert [name for name in found if not torch.equal(found[name], expected[name].to(dtype))] == []
    assert AutoModelForCausalLM.from_pretrained(result.folder).dtype == dtype
    assert 1e-4 < result.logit_error < 0.2  # against the source, so rounding shows


def test_a_base_in_bf16_comes_back_in_fp32_with_a_hint_or_else_as_it_was(base_model, tmp_path, cli):
    AutoModelForCausalLM.from_pretrained(base_model(), dtype=torch.bfloat16).save_pretrained(base := tmp_path / "base")
    tiny.tokenizer().save_pretrained(base)
    _, _, said = cli("export", base, "--format", "hf", "--output", tmp_path / "wide")
    assert {weight.dtype for weight in load_file(tmp_path / "wide/model.safetensors").values()} == {torch.float32}
    assert f"With --type bf16, the type of {base}, they would take" in said

    result = glotta.export(base, format="hf", type="bf16", output=tmp_path / "narrow")
    assert (result.folder / "model.safetensors").read_bytes() == (base / "model.safetensors").read_bytes()
    assert result.logit_error == 0


@pytest.mark.parametrize(
    ("factors", "place"),
    [
        ({"down_proj": 1e6}, "model.layers.0.mlp.down_proj.weight reaches"),
        ({"embed_tokens": 1e6}, "model.embed_tokens.weight reaches"),
        ({"up_proj": 1e3, "down_proj": 1e3}, "the output of model.layers.0.mlp.down_proj reaches"),
    ],
)
def test_what_overflows_f16_is_refused_and_bf16_holds_it(tmp_path, cli, factors, place):
    base = changed(tiny.save_model(tmp_path / "base"), **factors)
    status, _, said = cli("export", base, "--format", "hf", "--type", "f16", "--output", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert place in said
    assert "Give --type bf16" in said
    assert cli("export", base, "--format", "hf", "--type", "bf16", "--output", tmp_path / "out")[0] == 0


def test_rounding_that_changes_the_logits_much_is_warned_of(tmp_path, cli):
    base = changed(tiny.save_model(tmp_path / "base"), up_proj=1e-8, down_proj=1e4, gate_proj=1e4)  # f16 ends at 6e-8
    status, _, said = cli("export", base, "--format", "hf", "--type", "f16", "--output", tmp_path / "out")
    assert status == 0
    assert "Rounding to f16 moves a logit by" in said
