import json
import subprocess
import sys

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, RwkvConfig

import glotta
from glotta.exporting.hf import shards
from tests.support import tiny
from tests.support.plain import plain_model

WHOLE = "is held in memory whole"


def narrow(folder, architecture="llama", **fields):
    """In bf16, as real models are stored."""
    tiny.save_model(folder, architecture, **fields)
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def adapted(base, config):
    model = get_peft_model(plain_model(base), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder := base.with_name("adapter"))
    return folder


def assert_exports_as(source, expected, **options):
    out = glotta.export(source, format="hf", output=source.with_name("out"), **options).folder
    torch.testing.assert_close(plain_model(out).state_dict(), expected.state_dict(), atol=0, rtol=0)
    return out


def lora(**settings):
    return LoraConfig(**{"r": 4, "target_modules": "all-linear"} | settings)


ADAPTERS = {
    "token-rows": ("qwen2", lora(trainable_token_indices=[3, 5])),
    "dora-and-biases": ("qwen2", lora(use_dora=True, bias="all")),
    "embedding-and-saved-modules": ("llama", lora(target_modules=["embed_tokens", "q_proj"], modules_to_save=["mlp"])),
    "transposed": ("gpt2", lora(fan_in_fan_out=True)),
    "scaled-embedding": ("gemma2", lora()),
    "experts": ("mixtral", lora(target_modules=["q_proj"], target_parameters=["gate_up_proj", "down_proj"])),
    "ia3": ("llama", IA3Config()),
}


@pytest.mark.parametrize(("architecture", "config"), ADAPTERS.values(), ids=ADAPTERS)
def test_merging_a_matrix_at_a_time_equals_pefts_merge_of_the_whole(tmp_path, capsys, architecture, config):
    adapter = adapted(base := narrow(tmp_path / "base", architecture), config)
    assert_exports_as(adapter, PeftModel.from_pretrained(plain_model(base), adapter).merge_and_unload())
    assert WHOLE not in capsys.readouterr().err


def test_an_adapter_that_rewrites_its_base_is_merged_in_memory_with_a_warning(tmp_path, capsys):
    adapter = adapted(base := narrow(tmp_path / "base"), lora(init_lora_weights="olora"))
    assert_exports_as(adapter, PeftModel.from_pretrained(plain_model(base), adapter).merge_and_unload())
    assert WHOLE in capsys.readouterr().err


def test_a_model_that_writes_to_its_weights_is_exported_from_memory_with_a_warning(tmp_path, capsys):
    config = RwkvConfig(vocab_size=len(tokenizer := tiny.tokenizer()), hidden_size=32, num_hidden_layers=2)
    AutoModelForCausalLM.from_config(config).save_pretrained(base := tmp_path / "base")
    tokenizer.save_pretrained(base)
    assert_exports_as(base, AutoModelForCausalLM.from_pretrained(base))
    assert WHOLE in capsys.readouterr().err


@pytest.mark.parametrize("pickled", [False, True], ids=["safetensors", "pickle"])
def test_a_tied_head_that_is_stored_too_exports_once(tmp_path, capsys, pickled):
    expected = plain_model(base := narrow(tmp_path / "base", "qwen2"))
    weights = load_file(file := base / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    file.unlink()
    if pickled:
        torch.save(weights, base / "pytorch_model.bin")
    else:
        save_file(weights, file)
    assert "lm_head.weight" not in load_file(assert_exports_as(base, expected, allow_pickle=pickled) / file.name)
    assert WHOLE not in capsys.readouterr().err


def test_a_large_model_has_a_shard_for_each_layer_that_others_can_read(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 150_000)
    out = assert_exports_as(base := narrow(tmp_path / "base"), plain_model(base))
    modes = [file.stat().st_mode for file in out.glob("model-*-of-00003.safetensors")]
    assert modes == [(out / "config.json").stat().st_mode] * 3
    assert not [entry for entry in out.iterdir() if entry.is_dir()]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_export_holds_less_than_half_of_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tiny.REPOSITORY))
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 40, "initializer_range": 0.02}
    adapter = adapted(base := narrow(tmp_path / "base", **sizes), lora())
    command = [sys.executable, "-m", "benchmarks.exporting", adapter]
    figures = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    in_fp32 = 2 * (base / "model.safetensors").stat().st_size / 1e6
    assert figures["private_mb"] - figures["libraries_mb"] < in_fp32 / 2
