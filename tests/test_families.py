"""Each recent family, from its published layout to an export. UPDATE_DOCS=1 writes its row in docs/models.md."""

import os
import re

import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer

import glotta
from tests.support import families, tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, plain_model

DOCS = tiny.REPOSITORY / "docs" / "models.md"
FAST_PATHS = ("fused_lora", "fused_norms", "shares_prefixes", "trims_last_layer")


def row_of(name, path, preview):
    cells = [path.layout == "packed", path.head == "chunked", *(getattr(path, key) for key in FAST_PATHS)]
    exports = [f"`{key.removeprefix('hf ')}`" for key, obstacle in preview.exports.items() if obstacle is None]
    family = families.FAMILIES[name]
    cells = [family.title, f"`{family.model_type}`", *("yes" if cell else "no" for cell in cells), ", ".join(exports)]
    return f"| {' | '.join(cells)} |"


def assert_in_docs(title, row):
    if os.environ.get("UPDATE_DOCS"):
        DOCS.write_text(re.sub(rf"(?m)^\| {re.escape(title)} \|.*", row, DOCS.read_text("utf-8")), "utf-8")
    assert row in DOCS.read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", families.FAMILIES)
@torch.no_grad()
def test_lora_resume_generate_and_export_end_in_the_published_class(recipe_for, tmp_path, name):
    kind, base = families.published_class(name), tmp_path / "base"
    families.save_model(base, name, families.tokenizer(specials=(), template=None), initializer_range=0.1)
    held_out = tiny.write_jsonl(tmp_path / "held.jsonl", [held := tiny.chat("the cat sees", "a small green dog " * 9)])
    recipe = recipe_for(
        base=base,
        lora={"rank": 2},
        data={"template": "chatml", "validation": str(held_out)},  # whose tokens are new, so that their rows train too
        train={"steps": 4, "learning_rate": 0.03},
        checkpoint={"every": 2},
    )
    with torch.enable_grad():
        whole = glotta.train(recipe, ["output=" + str(tmp_path / "whole")])
        run = glotta.train(recipe, from_checkpoint=whole.folder / "checkpoints" / "step-00000002")
        row = row_of(name, ready(recipe)[1].scorer.path, preview := glotta.check(recipe))
    tiny.assert_same_weights(run, whole)
    assert all(
        "language_model" in key or "lm_head" in key for key in tiny.saved_weights(run) if name in families.WRAPPERS
    )

    folder = glotta.export(run, format="hf", output=tmp_path / "export").folder
    exported, report = kind.from_pretrained(folder, output_loading_info=True)
    assert (exported.config.architectures, any(report.values())) == ([kind.__name__], False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids, labels = map(torch.tensor, chatml_example(tokenizer, held["messages"]))
    logits = exported(input_ids=ids[None]).logits[0]
    loss = torch.nn.functional.cross_entropy(logits[:-1], labels[1:]).item()
    assert loss == pytest.approx(tiny.curve(run, "val_loss")[-1], rel=1e-5)

    published = kind.from_pretrained(base)
    published.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    assert (logits - published(input_ids=ids[None]).logits[0])[:, :256].abs().max() > 0.01  # training has told
    in_peft = PeftModel.from_pretrained(published, run.model)
    torch.testing.assert_close(logits, in_peft(input_ids=ids[None]).logits[0], atol=1e-4, rtol=0)

    prompt = tokenizer.apply_chat_template(held["messages"][:1], add_generation_prompt=True, return_tensors="pt")
    answer = exported.generate(**prompt, max_new_tokens=6, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert glotta.generate(run, "the cat sees", max_new_tokens=6) == tokenizer.decode(answer, skip_special_tokens=True)

    if name in families.WRAPPERS:
        assert all((folder / file).exists() for file in families.PROCESSOR)
        before = dict(kind.from_pretrained(base).named_parameters())
        towers = [key for key in before if "language_model" not in key and "lm_head" not in key]
        assert towers
        assert all(torch.equal(before[key], exported.get_parameter(key)) for key in towers)
    assert_exports_as_check_said(run, preview, ids, logits)
    assert_in_docs(families.FAMILIES[name].title, row)


def assert_exports_as_check_said(run, preview, ids, logits):
    if "hf --text-only" in preview.exports:
        alone = plain_model(glotta.export(run, format="hf", text_only=True, output=run.folder.parent / "text").folder)
        assert type(alone).__name__.endswith("ForCausalLM")
        torch.testing.assert_close(alone(ids[None]).logits[0], logits, atol=1e-4, rtol=0)
    if obstacle := preview.exports["gguf"]:
        with pytest.raises(glotta.UserError, match=re.escape(obstacle)):
            glotta.export(run, format="gguf", output=run.folder.parent / "gguf")
    else:  # which compares ids and logits with llama.cpp's
        assert glotta.export(run, format="gguf", output=run.folder.parent / "gguf").gguf.exists()
