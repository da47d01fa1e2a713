import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import glotta
from glotta.portable import advise_on_vllm
from tests.support import tiny

ONCE = {"steps": 1}


def advice(folder, capsys):
    capsys.readouterr()
    advise_on_vllm(folder)
    return capsys.readouterr().err


def test_an_adapter_with_token_rows_must_be_merged_and_the_command_for_it_works(recipe_for, tmp_path, capsys, cli):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    said = advice(glotta.train(recipe_for(base=base, lora={}, train=ONCE)).model, capsys)
    assert "must be merged, since it has trained token rows: " in said
    assert cli(*said.split(": glotta ")[1].split()[:-1], tmp_path / "out")[0] == 0


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({}, ""),
        ({"lora": {}}, ""),
        ({"lora": {"rank": 24}}, "vLLM needs --enable-lora --max-lora-rank 32\n"),
        ({"lora": {}, "data": {"system_prompt": "the cat"}}, "vLLM needs --enable-lora --chat-template "),
        ({"lora": {"modules_to_save": ["lm_head"]}}, "must be merged, since it has modules_to_save: "),
    ],
)
def test_a_run_is_told_what_it_needs_and_no_more(recipe_for, capsys, sections, expected):
    said = advice(glotta.train(recipe_for(train=ONCE, **sections)).model, capsys)
    assert expected in said
    assert bool(said) == bool(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"bias": "all"}, "trained biases"),
        ({"use_dora": True}, "DoRA's magnitudes"),
        ({"alpha_pattern": {"q_proj": 3}}, "a rank or an alpha of their own"),
        ({"r": 513}, "a rank above 512"),
        ({"target_modules": ["embed_tokens"]}, "weights other than LoRA's"),  # peft saves the embedding itself too
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_settings_that_vllm_refuses_or_ignores(base_model, tmp_path, capsys, settings, expected):
    config = LoraConfig(**{"target_modules": ["q_proj"]} | settings)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base_model("qwen2")), config).save_pretrained(tmp_path)
    assert expected in advice(tmp_path, capsys)
