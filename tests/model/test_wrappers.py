"""Multimodal wrappers: the language model trains, and the rest is kept as it was."""

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import glotta
from tests.support import families, tiny
from tests.support.jobs import ready

IDS = torch.arange(40, 70)[None]
TRAIN = {"steps": 2, "learning_rate": 0.01}
PER_LAYER = "model.language_model.embed_tokens_per_layer.weight"


def test_full_training_in_bf16_leaves_the_towers_of_an_fp32_base_as_they_are(recipe_for, tmp_path):
    base = families.save_model(tmp_path / "base", "gemma4")
    after = tiny.saved_weights(glotta.train(recipe_for(base=base, train=TRAIN | {"precision": "bf16"})))
    before = load_file(base / "model.safetensors")
    moved = {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"language_model"}


def test_under_lora_the_encoders_take_no_memory(recipe_for, tmp_path):
    _, ours = ready(recipe_for(base=families.save_model(tmp_path / "base", "gemma4"), lora={}))
    assert [name for name, _ in ours.scorer.model.named_parameters() if "_tower" in name] == []


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["rows-alone", "lora"])
def test_new_tokens_have_rows_in_the_per_layer_table_that_start_from_their_pieces_and_train(recipe_for, tmp_path, lora):
    base, text = families.save_model(tmp_path / "base", "gemma4"), tiny.foreign_text()
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    extended = glotta.extend_tokenizer(base, [tmp_path / "text.txt"], new_tokens=10, output=tmp_path / "extended")
    old, start = (load_file(folder / "model.safetensors")[PER_LAYER] for folder in (base, extended))
    first = AutoTokenizer.from_pretrained(extended).convert_ids_to_tokens(len(old))
    left, right = (old[id_] for id_ in AutoTokenizer.from_pretrained(base).convert_tokens_to_ids(list(first)))
    torch.testing.assert_close(start[len(old)], 0.25 * left + 0.75 * right)

    model = {} if lora else {"train_only": "new_tokens"}
    run = glotta.train(recipe_for([{"text": text}], extended, model=model, lora=lora, train=TRAIN))
    exported = glotta.export(run, format="hf", output=tmp_path / "export").folder
    trained = load_file(exported / "model.safetensors")[PER_LAYER]
    assert torch.equal(trained[: len(old)], old)
    assert (trained[len(old) :] != start[len(old) :]).any(dim=1).sum() >= 5
    if lora:
        kind = families.published_class("gemma4")
        in_peft, ids = (
            PeftModel.from_pretrained(kind.from_pretrained(extended), run.model),
            torch.arange(10)[None] + len(old),
        )
        found = kind.from_pretrained(exported)(input_ids=ids).logits
        torch.testing.assert_close(found, in_peft(input_ids=ids).logits, atol=1e-3, rtol=0)


def test_under_a_replaced_vocabulary_no_token_is_taken_for_a_picture(recipe_for, tmp_path, capsys):
    base = families.save_model(tmp_path / "base", "gemma4")
    (tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    other = glotta.train_tokenizer([tmp_path / "text.txt"], vocab_size=400, output=tmp_path / "tokenizer")
    run = glotta.train(recipe_for([{"text": tiny.foreign_text()}], base, model={"tokenizer": str(other)}, train=TRAIN))
    assert "no placeholders for pictures" in " ".join(capsys.readouterr().err.split())
    model = families.published_class("gemma4").from_pretrained(run.model)
    assert not any(mask.any() for mask in model.model.get_placeholder_mask(torch.arange(400)[None]))


@pytest.mark.parametrize("name", ["qwen3_5", "llama4"])
def test_an_adapter_that_was_made_for_the_language_model_alone_gives_pefts_logits(tmp_path, name):
    alone = AutoModelForCausalLM.from_pretrained(families.save_model(tmp_path / "base", name))
    config = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    config.base_model_name_or_path = alone.name_or_path = str(tmp_path / "base")
    (adapted := get_peft_model(alone, config).eval()).save_pretrained(tmp_path / "adapter")
    exported = glotta.export(tmp_path / "adapter", format="hf", output=tmp_path / "export").folder
    found = AutoModelForCausalLM.from_pretrained(exported)(IDS).logits
    torch.testing.assert_close(found, adapted(IDS).logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["paligemma", "blip-2"])
def test_a_wrapper_that_reads_ahead_or_needs_a_picture_is_refused(recipe_for, tmp_path, kind):
    AutoConfig.for_model(kind).save_pretrained(tmp_path / "base")
    with pytest.raises(glotta.UserError, match=f"{kind} is neither a causal nor a masked"):
        glotta.check(recipe_for(base=tmp_path / "base"))


@pytest.mark.slow
@pytest.mark.parametrize("name", families.FAMILIES)
@pytest.mark.parametrize("flags", [("replay", "chat"), ("replay",)], ids=["tuned", "mixed"])
def test_adapt_teaches_each_family_and_keeps_its_class(tmp_path, name, flags):
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(4000), encoding="utf-8")
    files = {"replay": tiny.documents(40), "chat": tiny.chats(16, longest=8)}
    files = {key: tiny.write_jsonl(tmp_path / f"{key}.jsonl", files[key]) for key in flags}
    base = families.save_model(tmp_path / "base", name)
    result = glotta.adapt(base, text=text, **files, tokens=5000, new_tokens=30, output=tmp_path / "out")
    assert result.summary.after.bits_per_byte < 0.7 * result.summary.before.bits_per_byte
    model, report = families.published_class(name).from_pretrained(result.model, output_loading_info=True)
    assert (model.config.architectures, any(report.values())) == ([type(model).__name__], False)
