"""What can be known of transformers 4 without it: version 5 reads the old names too."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

import glotta
from glotta.portable import make_config_portable
from glotta.tokenizer import pipeline_of, save_tokenizer
from tests.support import families, opened, ropes, tiny


def without_new_names(folder):
    def old_only(fields):
        return {key: value for key, value in fields.items() if key not in ("rope_parameters", "dtype")}

    fields = json.loads((folder / "config.json").read_text(), object_hook=old_only)
    (folder / "config.json").write_text(json.dumps(fields))
    return folder


@pytest.mark.parametrize("name", ropes.ROPES)
def test_the_old_names_alone_give_the_same_logits(tmp_path, name):
    folder, ids = ropes.save_model(tmp_path, *ropes.ROPES[name]), list(range(40))
    expected = opened.model_in(folder, ids)["logits"]
    make_config_portable(folder, AutoConfig.from_pretrained(folder), torch.float32)
    assert torch.equal(opened.model_in(folder, ids)["logits"], expected)
    assert torch.equal(opened.model_in(without_new_names(folder), ids)["logits"], expected)


def test_a_nested_config_gets_the_old_names_and_the_type(tmp_path):
    rope = ropes.ROPES["for each kind of layer"][2]
    (config := families.config_of("gemma3", families.tokenizer(), rope_parameters=rope)).save_pretrained(tmp_path)
    make_config_portable(tmp_path, config, torch.bfloat16)
    found = AutoConfig.from_pretrained(without_new_names(tmp_path))
    assert found.text_config.rope_parameters == rope
    assert {found.dtype, found.text_config.dtype, found.vision_config.dtype} == {torch.bfloat16}


def test_the_result_of_a_run_has_the_old_names(recipe_for, tmp_path):
    base = ropes.save_model(tmp_path / "base", *ropes.ROPES["plain"])
    run = glotta.train(recipe_for(base=base, train={"steps": 1}, data={"max_length": 64}))
    assert AutoConfig.from_pretrained(without_new_names(run.model)).rope_parameters["rope_theta"] == 777


def test_what_version_4_cannot_read_is_said(tmp_path, cli):
    scaled = {"rope_type": "linear", "rope_theta": 777.0, "factor": 2.0}
    model_type, fields, _ = ropes.ROPES["for each kind of layer"]
    ropes.save_model(tmp_path / "a", model_type, fields, {"full_attention": scaled, "sliding_attention": scaled})
    families.save_model(tmp_path / "b", "qwen3_5")
    said = [cli("export", tmp_path / name, "--format", "hf", "--output", tmp_path / f"{name}-out")[2] for name in "ab"]
    assert "Version 4.57 has no fields for the rope_parameters of this gemma3_text" in said[0]
    assert "4.57 does not know the model type qwen3_5" in said[1]


def test_a_saved_tokenizer_reopens_as_it_was_from_the_settings_of_version_4(tmp_path):
    tokenizer = tiny.sentencepiece(add_prefix_space=False, extra_special_tokens={"image_token": "<i>"})
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_end|>"]})
    save_tokenizer(tokenizer, tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert settings["extra_special_tokens"] == {"image_token": "<i>"}
    assert settings["additional_special_tokens"] == ["<|im_end|>"]

    reopened = AutoTokenizer.from_pretrained(tmp_path)
    assert pipeline_of(reopened) == pipeline_of(tokenizer)
    for name in ("all_special_ids", "image_token_id", "padding_side", "model_input_names"):
        assert getattr(reopened, name) == getattr(tokenizer, name)
