import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoProcessor, AutoTokenizer

import glotta
from tests.support import families

IDS = torch.arange(5, 30)[None]
OLD_TEMPLATE = "{% for m in messages %}OLD {{ m['content'] }}{% endfor %}"


@pytest.fixture
def gemma(tmp_path):
    """With the files that Gemma 3 is published with, and some that it is not."""
    tokens = families.tokenizer()
    folder = families.save_model(tmp_path / "base", "gemma3", tokens)
    named = {"image_token": "<image>", "boi_token": "<media>", "eoi_token": "</media>"}
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    processor = {"processor_class": "Gemma3Processor"}
    files = {
        "tokenizer_config.json": settings | processor | {"extra_special_tokens": named},
        "preprocessor_config.json": processor | {"image_processor_type": "Gemma3ImageProcessor", "size": 16},
        "processor_config.json": processor | {"image_seq_length": 4, "chat_template": OLD_TEMPLATE},
        "chat_template.json": {"chat_template": OLD_TEMPLATE},
    }
    texts = {name: json.dumps(fields) for name, fields in files.items()}
    for name, text in (texts | {"LICENSE.md": "Terms", "Notice": "Credit", "my_script.py": "KEY = 1"}).items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("sections", [{"lora": {}}, {}], ids=["lora", "full"])
def test_a_run_and_its_export_open_with_the_processor_and_the_trained_template(recipe_for, gemma, cli, sections):
    recipe = recipe_for(base=gemma, data={"system_prompt": "the river"}, train={"steps": 1}, **sections)
    _, _, said = cli("train", recipe)
    assert "are not copied: chat_template.json, my_script.py. Its chat_template.json would override" in said
    out = glotta.export(run := recipe.with_name("run"), format="hf", output=recipe.with_name("out")).folder

    for folder in (run / "model", out):
        processor = AutoProcessor.from_pretrained(folder)
        assert (type(processor).__name__, processor.image_seq_length) == ("Gemma3Processor", 4)
        assert "the river" in processor.apply_chat_template([{"role": "user", "content": "cat"}])
        assert [(folder / name).read_text() for name in ("LICENSE.md", "Notice")] == ["Terms", "Credit"]
        assert not (folder / "my_script.py").exists()
    before, after = (load_file(folder / "model.safetensors") for folder in (gemma, out))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before if "language_model" not in name)


def test_a_processors_template_stays_if_the_tokenizer_has_none(gemma, tmp_path):
    (gemma / "chat_template.jinja").unlink()
    out = glotta.export(gemma, format="hf", output=tmp_path / "out").folder
    assert AutoProcessor.from_pretrained(out).chat_template == OLD_TEMPLATE


def test_text_only_leaves_the_processor_out_and_says_so(gemma, tmp_path, cli):
    _, _, said = cli("export", gemma, "--format", "hf", "--text-only", "--output", out := tmp_path / "out")
    assert "without model.vision_tower" in said
    assert "preprocessor_config.json, processor_config.json" in said
    assert type(AutoProcessor.from_pretrained(out)) is type(AutoTokenizer.from_pretrained(out))
    assert (out / "LICENSE.md").exists()


@pytest.mark.parametrize("name", families.WRAPPERS)
def test_text_only_is_a_causal_model_with_the_wrappers_logits_and_a_plain_layout(tmp_path, name):
    base = families.save_model(tmp_path / "base", name)
    out = glotta.export(base, format="hf", text_only=True, output=tmp_path / "out").folder
    model = AutoModelForCausalLM.from_pretrained(out)
    assert type(model).__name__.endswith("ForCausalLM")
    torch.testing.assert_close(model(IDS).logits, families.published_class(name).from_pretrained(base)(IDS).logits)
    assert [key for key in load_file(out / "model.safetensors") if "language_model" in key or "vis" in key] == []


def test_an_adapter_for_the_language_model_alone_is_said_to_export_without_towers(tmp_path, cli):
    base = families.save_model(tmp_path / "base", "qwen3_5")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(target_modules=["up_proj"]))
    adapted.save_pretrained(tmp_path / "adapter")
    status, _, said = cli("export", tmp_path / "adapter", "--format", "hf", "--output", tmp_path / "out")
    assert (status, (tmp_path / "out/preprocessor_config.json").exists()) == (0, False)
    assert "so the result has no towers" in said
    assert "does not load" not in said


@pytest.mark.parametrize("name", families.FAMILIES)
def test_weights_that_transformers_passes_over_are_named_and_no_others(tmp_path, cli, name):
    weights = load_file(file := families.save_model(tmp_path / "base", name) / "model.safetensors")
    save_file(weights | {"mtp.fc.weight": torch.ones(2), "mtp.layers.0.norm.weight": torch.ones(2)}, file)
    _, _, said = cli("export", file.parent, "--format", "hf", "--output", tmp_path / "out")
    assert f"does not load 2 tensors of {file.parent}, so the result lacks them: mtp.*." in said
    assert load_file(tmp_path / "out/model.safetensors").keys() == weights.keys()


def test_the_code_of_a_processor_goes_along_with_what_it_imports(base_model, tmp_path):
    base = shutil.copytree(base_model(), tmp_path / "base")
    (base / "processor_config.json").write_text(json.dumps({"auto_map": {"AutoProcessor": "processing.Own"}}))
    (base / "processing.py").write_text("from .helpers import Own\n")
    (base / "helpers.py").write_text("class Own: ...\n")
    out = glotta.export(base, format="hf", output=tmp_path / "out").folder
    assert {file.name for file in out.glob("*.py")} == {"processing.py", "helpers.py"}
