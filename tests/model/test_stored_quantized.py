"""A base that is stored in 4 or 8 bits trains, and is exported dequantized."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import BitsAndBytesConfig

import glotta
from glotta.model.quantization import keep_trainable
from tests.support import families, tiny

IDS = torch.arange(40, 70)[None]
TRAIN = {"steps": 2, "learning_rate": 0.01}
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])  # E2M1, by its four bits


def declare(folder, **quantization):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))


def in_mxfp4(folder):
    """A gpt-oss with its experts in MXFP4, and its twin with the values that the format's definition gives."""
    plain = families.save_model(folder / "plain", "gpt_oss", dtype=torch.bfloat16)
    stored, weights = shutil.copytree(plain, folder / "stored"), load_file(plain / "model.safetensors")
    packed = dict(weights)
    for name in [name for name in weights if name.endswith("_proj") and ".experts." in name]:
        experts, inputs, outputs = packed.pop(name).shape
        blocks = packed[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = packed[f"{name}_scales"] = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        values = FP4[torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).long()] * 2.0 ** (
            scales[..., None] - 127.0
        )
        weights[name] = values.flatten(-2).mT.contiguous().bfloat16()
    save_file(weights, plain / "model.safetensors", {"format": "pt"})
    save_file(packed, stored / "model.safetensors", {"format": "pt"})
    declare(stored, quant_method="mxfp4", modules_to_not_convert=["model.layers.*.self_attn", "lm_head"])
    return stored, families.published_class("gpt_oss").from_pretrained(plain, dtype=torch.float32)


def in_fp8(folder):
    """As Ministral 3 is published: one scale for each matrix of the language model's layers."""
    plain = families.save_model(folder / "plain", "mistral3")
    stored, weights = shutil.copytree(plain, folder / "stored"), load_file(plain / "model.safetensors")
    packed = dict(weights)
    for name in [name for name in weights if name.startswith("language_model") and name.endswith("_proj.weight")]:
        scale = packed[f"{name}_scale_inv"] = torch.tensor(2.0**-8)
        packed[name] = (weights[name] / scale).to(torch.float8_e4m3fn)
        weights[name] = packed[name].float() * scale
    save_file(weights, plain / "model.safetensors", {"format": "pt"})
    save_file(packed, stored / "model.safetensors", {"format": "pt"})
    others = ["model.vision_tower", "model.multi_modal_projector", "lm_head"]
    declare(stored, quant_method="fp8", weight_block_size=None, modules_to_not_convert=others)
    return stored, families.published_class("mistral3").from_pretrained(plain)


def in_bitsandbytes(folder, name, **settings):
    plain, kind = families.save_model(folder / "plain", name), families.published_class(name)
    stored = shutil.copytree(plain, folder / "stored")
    kind.from_pretrained(plain, quantization_config=BitsAndBytesConfig(**settings)).save_pretrained(stored)
    keep_trainable(model := kind.from_pretrained(stored))
    return stored, model if "load_in_4bit" in settings else model.dequantize()  # int8 rounds its inputs too


STORED = {
    "mxfp4": in_mxfp4,
    "fp8": in_fp8,
    "nf4": lambda folder: in_bitsandbytes(folder, "mistral3", load_in_4bit=True, bnb_4bit_quant_type="nf4"),
    "int8": lambda folder: in_bitsandbytes(folder, "phi3", load_in_8bit=True),
}


@pytest.mark.parametrize("method", STORED)
def test_the_export_has_the_logits_of_the_adapter_on_its_quantized_base(recipe_for, tmp_path, capsys, method):
    stored, base = STORED[method](tmp_path)
    run = glotta.train(recipe_for(base=stored, lora={"rank": 2}, train=TRAIN))
    exported = glotta.export(run, format="hf", output=tmp_path / "export").folder
    assert "dequantized" in capsys.readouterr().err
    assert "quantization_config" not in (exported / "config.json").read_text()
    found = type(base).from_pretrained(exported)(input_ids=IDS).logits
    assert not torch.allclose(found, base(input_ids=IDS).logits, atol=0.01)
    torch.testing.assert_close(
        found, PeftModel.from_pretrained(base, run.model)(input_ids=IDS).logits, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("method", ["mxfp4", "nf4"])
def test_tokens_are_added_to_a_quantized_base(tmp_path, method):
    stored, base = STORED[method](tmp_path)
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    glotta.extend_tokenizer(stored, [text], new_tokens=10, output=tmp_path / "extended")
    found = type(base).from_pretrained(tmp_path / "extended", dtype=torch.float32)(input_ids=IDS).logits
    torch.testing.assert_close(found[..., :-10], base(input_ids=IDS).logits, atol=1e-4, rtol=0)


def test_a_format_that_cannot_be_dequantized_is_named_before_training_and_before_any_weights_load(
    recipe_for, cli, tmp_path
):
    declare(base := tiny.save_model(tmp_path / "base"), quant_method="gptq", bits=4)
    assert "cannot be exported: the weights are stored in gptq" in " ".join(
        cli("check", recipe_for(base=base, lora={}))[2].split()
    )
    (base / "model.safetensors").unlink()
    status, _, said = cli("export", base, "--format", "hf", "--output", tmp_path / "export")
    assert (status, "stored in gptq" in said) == (2, True)
