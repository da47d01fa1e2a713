import json
import shutil

import pytest
import torch
import yaml
from peft import PeftModel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoTokenizer,
    BertConfig,
    PreTrainedModel,
)

import glotta
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, mean_loss, plain_model

BRIEFLY = {"steps": 2, "learning_rate": 0.02}
VALIDATED = {"validation": "data.jsonl"}
RECORDS = tiny.chats(4, longest=8)


def loss_of(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return mean_loss(plain_model(folder), [chatml_example(tokenizer, chat["messages"]) for chat in RECORDS]).item()


@pytest.mark.parametrize(
    ("architecture", "saved", "spare_rows"),
    [("llama", [], 0), ("qwen2", [], 0), ("qwen2", ["lm_head"], 0), ("llama", ["embed_tokens", "norm"], 20)],
    ids=["untied", "tied", "tied-and-trained", "more-rows-than-tokens"],
)
def test_an_adapter_with_new_tokens_exports_as_the_model_that_was_trained(
    recipe_for, tmp_path, architecture, saved, spare_rows
):
    tokens = tiny.tokenizer(None, specials=())
    base = tiny.save_model(tmp_path / "base", architecture, tokens, vocab_size=len(tokens) + spare_rows)
    run = glotta.train(recipe_for(RECORDS, base, lora={"modules_to_save": saved}, data=VALIDATED, train=BRIEFLY))
    out = glotta.export(run, format="hf", output=tmp_path / "out").folder
    shutil.rmtree(base)

    assert loss_of(out) == pytest.approx(run.val_loss, rel=1e-5)
    model, tokenizer = plain_model(out), AutoTokenizer.from_pretrained(out)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == (architecture == "qwen2")
    assert tokenizer.convert_ids_to_tokens(model.generation_config.eos_token_id) == ["<|im_end|>", "<|endoftext|>"]
    assert not list(out.glob("adapter*"))


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_qlora_exports_with_the_loss_that_it_had_on_its_quantized_base(recipe_for, base_model, cli, architecture):
    settings = {"model": {"quantize": "nf4"}, "lora": {}, "data": VALIDATED, "train": BRIEFLY}
    run = glotta.train(recipe_for(RECORDS, base_model(architecture), **settings))
    status, _, said = cli("export", run.model, "--format", "hf", "--output", out := run.folder.with_name("out"))
    assert status == 0
    assert "trained on nf4 weights" in said
    assert "dequantized" in (out / "README.md").read_text()
    assert loss_of(out) == pytest.approx(run.val_loss, rel=1e-5)
    assert loss_of(run.model) != pytest.approx(run.val_loss, rel=1e-4)  # the adapter on the exact base


@pytest.mark.parametrize(("kind", "precision"), [("int8", "fp32"), ("nf4", "bf16")])
def test_a_quantized_layer_exports_as_the_matrix_that_training_multiplied_by(recipe_for, tmp_path, kind, precision):
    train = {"steps": 1, "precision": precision}
    recipe = recipe_for(RECORDS, model={"quantize": kind}, lora={"targets": ["q_proj"]}, train=train)
    layer = next(module for name, module in ready(recipe)[1].scorer.named_modules() if name.endswith("up_proj"))
    out = glotta.export(glotta.train(recipe), format="hf", output=tmp_path / "out").folder
    found = plain_model(out).model.layers[0].mlp.up_proj.weight
    torch.testing.assert_close(found, layer(torch.eye(32)).T.float(), atol=1e-4, rtol=1e-3)


def test_a_masked_model_exports_with_its_adapter_merged(recipe_for, tmp_path):
    corpus, base = tiny.write_jsonl(tmp_path / "corpus.jsonl", tiny.documents(20)), tmp_path / "base"
    glotta.train_tokenizer([corpus], vocab_size=400, kind="wordpiece", output=base)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    AutoModelForMaskedLM.from_config(BertConfig(vocab_size=400, **shape)).save_pretrained(base)
    settings = {"lora": {}, "data": {"max_length": 32}, "train": BRIEFLY | {"objective": "masked"}}
    run = glotta.train(recipe_for(tiny.documents(4), base, **settings))
    out = glotta.export(run, format="hf", output=tmp_path / "out").folder

    ids = torch.tensor([[2, 20, 4, 30, 3]])
    adapted = PeftModel.from_pretrained(AutoModelForMaskedLM.from_pretrained(base), run.model)
    torch.testing.assert_close(AutoModelForMaskedLM.from_pretrained(out)(ids).logits, adapted(input_ids=ids).logits)
    assert "fill-mask" in (out / "README.md").read_text()


def test_the_card_has_the_base_the_data_the_recipe_and_the_scores_but_no_local_folder(recipe_for, base_model, tmp_path):
    tiny.write_jsonl(tmp_path / "held.jsonl", tiny.chats(2, seed=1))
    run = glotta.train(recipe_for(RECORDS, data={"validation": ["data.jsonl", "held.jsonl"]}, train=BRIEFLY))
    card = (glotta.export(run, format="hf", output=tmp_path / "out").folder / "README.md").read_text()
    assert f"`{base_model().name}`, tuned" in card
    assert "- `data.jsonl`" in card
    assert f"| loss | {tiny.curve(run, 'val_loss')[0]:.4f} | {run.val_loss:.4f} |" in card
    assert "| loss on `held" in card
    assert yaml.safe_load(card.split("```yaml")[1].split("```")[0])["train"]["learning_rate"] == 0.02
    assert str(tmp_path.parent) not in card


def test_a_plain_model_folder_exports_into_an_empty_folder_and_stops_at_the_end_of_a_turn(base_model, tmp_path):
    out = glotta.export(base_model(), format="hf", output=tmp_path).folder
    stops = AutoModelForCausalLM.from_pretrained(out).generation_config.eos_token_id
    assert AutoTokenizer.from_pretrained(out).convert_ids_to_tokens(stops) == ["<|endoftext|>", "<|im_end|>"]
    assert "How it was trained is not recorded" in (out / "README.md").read_text()


def test_an_export_that_reloads_as_another_model_fails_and_leaves_nothing(base_model, tmp_path, cli, monkeypatch):
    base, save = base_model(), PreTrainedModel.save_pretrained

    def save_wrongly(model, *arguments, **options):
        model.model.norm.weight.data *= 1.01
        save(model, *arguments, **options)

    monkeypatch.setattr(PreTrainedModel, "save_pretrained", save_wrongly)
    status, _, said = cli("export", base, "--format", "hf", "--output", tmp_path / "out")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "The reloaded model gives logits up to" in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("notes --format hf --output out", "notes is not a model"),
        ("orphan --format hf --output out", "base cannot be opened"),
        ("base --format hf --output notes", "is not an empty folder"),
        ("base --format hf --output notes/mine.txt/out", "cannot be written"),
        ("base --format hf --type q8_0 --output out", "--type q8_0 is for GGUF"),
        ("base --format gguf --type q4_0 --output out", "Give f16, bf16, fp32, q8_0, q6_k, q5_k_m or q4_k_m"),
        ("base --format hf --type fp16 --output out", 'Did you mean "f16"?'),
        ("base --format hf --output out --calibration notes/mine.txt notes", "--calibration is for quantizing a GGUF"),
        ("base --format gguf --type q4_k_m --output out --calibration notes/mine.txt gone.txt", "gone.txt"),
        ("base --format onnx --output out", "Give hf or gguf"),
    ],
)
def test_a_mistake_gives_status_2_with_its_cause(base_model, tmp_path, monkeypatch, cli, arguments, cause):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(base_model(), "base")
    orphan = json.dumps({"base_model_name_or_path": str(tmp_path / "gone")})
    for name, text in {"notes/mine.txt": "Keep this", "orphan/adapter_config.json": orphan}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    before = set(tmp_path.rglob("*"))
    status, _, said = cli("export", *arguments.split())
    assert (status, set(tmp_path.rglob("*"))) == (2, before)
    assert cause in said


@pytest.mark.parametrize("format", ["hf", "gguf"])
def test_what_is_no_language_model_is_refused_as_that(tmp_path, format):
    AutoConfig.for_model("vit").save_pretrained(tmp_path / "vit")
    with pytest.raises(glotta.UserError, match="vit is no causal or masked language model"):
        glotta.export(tmp_path / "vit", format=format, output=tmp_path / "out")
