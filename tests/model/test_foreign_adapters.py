"""Adapters that peft made without glotta. Each gives the logits of the live peft model, or is refused."""

import json

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit
from peft import AdaLoraConfig, LoHaConfig, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import glotta
from glotta.inference.language_model import LanguageModel
from glotta.model import Placement, Trust, build_model
from tests.support import tiny
from tests.support.jobs import plan_of
from tests.support.plain import chatml_example, loss_in_peft, mean_loss, plain_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to whoever makes these
RECORDS = tiny.chats(2, longest=3)
IDLY = {"steps": 1, "learning_rate": 1e-12}


def lora(**settings):
    return LoraConfig(**{"r": 4, "task_type": "CAUSAL_LM", "target_modules": ["q_proj", "o_proj"]} | settings)


def made_elsewhere(tmp_path, architecture, config, more_rows=0, **saving):
    """The folder of an adapter on a base in bf16 with spare rows, and the live model that was saved there."""
    base = tiny.save_model(tmp_path / "base", architecture, vocab_size=(size := len(tiny.tokenizer()) + 8))
    AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    (model := plain_model(base)).resize_token_embeddings(size + more_rows, mean_resizing=False)
    model = get_peft_model(model, config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "adapter", **saving)
    return tmp_path / "adapter", model


def assert_same_logits(found, expected):
    ids = torch.arange(100, 120)[None]
    torch.testing.assert_close(found.eval()(input_ids=ids).logits, expected(input_ids=ids).logits, atol=1e-4, rtol=0)


def opened(model, quantize=None):
    return LanguageModel(model, Trust(), device="cpu", quantize=quantize).load()


KINDS = {
    "biases": ("qwen2", lora(target_modules=["o_proj"], bias="all")),
    "tied-head": ("qwen2", lora(target_modules=["lm_head"])),
    "tied-embedding": ("qwen2", lora(target_modules=["embed_tokens", "q_proj"], bias="lora_only", use_dora=True)),
    "padded": ("qwen2", lora(trainable_token_indices=[101]), 20),
    "cut": ("llama", lora(modules_to_save=["embed_tokens", "lm_head"], init_lora_weights="pissa"), -8),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_that_trains_on_merges_or_exports_keeps_pefts_logits(recipe_for, tmp_path, kind):
    adapter, live = made_elsewhere(tmp_path, *KINDS[kind])
    inputs = plan_of(recipe_for(RECORDS, adapter)).inputs
    assert_same_logits(build_model(inputs.model, inputs.tokenizer, Placement(torch.device("cpu"))), live)
    run = glotta.train(recipe_for(RECORDS, adapter, lora={}, train=IDLY))
    assert_same_logits(opened(run), live)
    assert_same_logits(plain_model(glotta.export(run, format="hf", output=tmp_path / "out").folder), live)


def test_a_slight_adapter_on_the_head_is_scored(tmp_path):
    adapter, live = made_elsewhere(tmp_path, "qwen2", lora(target_modules=["lm_head"], lora_alpha=0.01))
    examples = [chatml_example(LanguageModel(adapter, Trust()).tokenizer, chat["messages"]) for chat in RECORDS]
    found = glotta.evaluate(adapter, tiny.write_jsonl(tmp_path / "data.jsonl", RECORDS))
    assert found.loss == pytest.approx(mean_loss(live, examples).item(), abs=5e-6)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("qwen2", lora(bias="all", init_lora_weights="olora")),
        ("gpt2", lora(target_modules=["c_attn"], use_dora=True, fan_in_fan_out=True)),
        ("llama", LoHaConfig(target_modules=["q_proj"])),
        ("llama", AdaLoraConfig(total_step=9, target_modules=["q_proj"])),
    ],
    ids=["rewritten", "transposed", "loha", "adalora"],
)
def test_on_a_quantized_base_an_adapter_equals_peft_on_the_dequantized_one(tmp_path, architecture, config):
    adapter, live = made_elsewhere(tmp_path, architecture, config)
    for name, module in (quantized := opened(adapter, "nf4")).named_modules():
        if type(module).__name__ == "Linear4bit":
            weight = dequantize_4bit(module.weight.data, module.weight.quant_state)
            live.get_submodule(name).weight.data = weight.T if architecture == "gpt2" else weight
    assert_same_logits(quantized, live)


def test_trained_biases_stay_in_fp32_on_a_quantized_base_in_bf16(recipe_for, tmp_path):
    adapter, live = made_elsewhere(tmp_path, "qwen2", lora(bias="all"))
    recipe = recipe_for(RECORDS, adapter, lora={}, model={"quantize": "nf4"}, train=IDLY | {"precision": "bf16"})
    saved = tiny.saved_weights(glotta.train(recipe))
    biases = {name: weight for name, weight in live.named_parameters() if name.endswith(".bias")}
    torch.testing.assert_close({name: saved[name] for name in biases}, biases, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda key: key.replace(".layers", ".language_model.layers"), r"placed \(model\.language_model\.layers\.0"),
        (lambda key: "layers.1" not in key and key, r"lacks 4 tensors \(model\.layers\.1\.self_attn\.q_proj"),
        (lambda key: "lm_head" not in key and key, r"nothing for lm_head\.weight"),
    ],
    ids=["unmatched", "missing", "missing-module"],
)
def test_keys_and_modules_that_do_not_match_are_refused_by_name(tmp_path, edit, cause):
    adapter, _ = made_elsewhere(tmp_path, "llama", lora(modules_to_save=["lm_head"]))
    weights = load_file(file := adapter / "adapter_model.safetensors")
    save_file({edit(key): tensor.clone() for key, tensor in weights.items() if edit(key)}, file)
    with pytest.raises(glotta.UserError, match=cause):
        glotta.generate(adapter, "the cat")
    with pytest.raises(glotta.UserError, match=cause):
        glotta.export(adapter, format="hf", output=tmp_path / "out")


@pytest.mark.parametrize(
    ("config", "more_rows", "cause"),
    [
        (lora(lora_bias=True), 0, "peft cannot merge"),
        (lora(init_lora_weights="pissa_niter_2"), 0, "cannot be repeated"),
        (lora(target_modules=["lm_head"]), 20, r"lacks model\.embed_tokens\.weight"),
    ],
    ids=["no-place-for-a-bias", "random-start", "rows-not-saved"],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, config, more_rows, cause):
    adapter, _ = made_elsewhere(tmp_path, "llama", config, more_rows)
    with pytest.raises(glotta.UserError, match=cause):
        glotta.export(adapter, format="hf", output=tmp_path / "out")


def test_a_learned_prompt_is_not_scored_at_the_wrong_positions(tmp_path):
    adapter, _ = made_elsewhere(tmp_path, "llama", PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    with pytest.raises(glotta.UserError, match="is a learned prompt"):
        glotta.evaluate(adapter, tiny.write_jsonl(tmp_path / "data.jsonl", RECORDS))


@pytest.mark.parametrize(("architecture", "settings"), [("qwen2", {}), ("llama", {"modules_to_save": ["lm_head"]})])
def test_an_adapter_from_raw_text_learns_to_stop_under_a_new_template(recipe_for, tmp_path, architecture, settings):
    base = tiny.save_model(tmp_path / "base", architecture, tiny.tokenizer(None, specials=()))
    first = glotta.train(recipe_for(tiny.documents(2), base, output="first", lora=settings, train={"steps": 1}))
    chats = [tiny.chat("the cat", "dog")] * 20
    train = {"batch_size": 1, "learning_rate": 0.02}
    run = glotta.train(recipe := recipe_for(chats, first.folder, lora={}, train=train))
    assert glotta.generate(run, "the cat", max_new_tokens=9) == "dog"
    assert loss_in_peft(run, chats[:1]) == pytest.approx(run.loss, abs=0.05)
    rows = json.loads((run.model / "adapter_config.json").read_text())["trainable_token_indices"]
    assert len(rows["model.embed_tokens"]) == 2
    if settings:
        assert glotta.train(recipe, ["train.steps=21"]).steps == 21  # a resume finds the rows too


def test_a_run_that_began_without_such_rows_resumes_without_them(recipe_for, tmp_path, monkeypatch):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    first = glotta.train(recipe_for(tiny.documents(2), base, output="first", lora={}, train={"steps": 1}))
    recipe = recipe_for(RECORDS, first.folder, lora={}, train={"steps": 1})
    with monkeypatch.context() as as_released:
        as_released.setattr("glotta.model.adapters.rows.add_token_rows", lambda *_: {})
        glotta.train(recipe)
    assert not any("trainable_tokens" in name for name in tiny.saved_weights(glotta.train(recipe, ["train.steps=2"])))
