"""Training a model whose vocabulary has grown, or has been replaced."""

import pytest
import torch
from peft import get_peft_model
from transformers import AutoTokenizer

import glotta
from tests.support import tiny
from tests.support.jobs import assert_same_gradients, first_step_loss, ready
from tests.support.plain import mean_loss, plain_model

TEXTS = [{"text": tiny.foreign_text(20, seed)} for seed in range(8)]
TABLES = ("model.embed_tokens.weight", "lm_head.weight")
both_heads = pytest.mark.parametrize("architecture", ["llama", "qwen2"], ids=["untied", "tied"])


@pytest.fixture
def text(tmp_path):
    return tiny.write_jsonl(tmp_path / "text.jsonl", TEXTS)


def changed(before, after):
    """The tensors that differ, each with its rows that do."""
    old, new = plain_model(before).state_dict(), plain_model(after).state_dict()
    rows = {name: (old[name] != new[name]).reshape(len(old[name]), -1).any(1).nonzero().flatten() for name in old}
    return {name: set(found.tolist()) for name, found in rows.items() if len(found)}


@both_heads
@pytest.mark.parametrize("lora", [False, True], ids=["train_only", "lora"])
def test_of_the_tables_only_the_new_rows_train(tmp_path, recipe_for, base_model, text, architecture, lora):
    base = glotta.extend_tokenizer(base_model(architecture), text, new_tokens=30, output=tmp_path / "extended")
    sections = {"lora": {"rank": 2}} if lora else {"model": {"train_only": "new_tokens"}}
    run = glotta.train(recipe_for(TEXTS, base, train={"steps": 3, "learning_rate": 0.01}, **sections))
    differences = changed(base, glotta.export(run, format="hf", output=tmp_path / "merged").folder)

    size = len(AutoTokenizer.from_pretrained(base))
    assert differences.pop("lm_head.weight") == set(range(size - 30, size))
    assert differences.pop("model.embed_tokens.weight") <= set(range(size - 30, size))
    assert bool(differences) == lora


@both_heads
def test_the_gradient_of_the_rows_is_that_of_the_plain_model(
    tmp_path, recipe_for, base_model, text, architecture, monkeypatch
):
    monkeypatch.setattr("glotta.vocabulary.new_rows._DAMPED_SHARE", 0)
    base = glotta.extend_tokenizer(base_model(architecture), text, new_tokens=30, output=tmp_path / "extended")
    run = glotta.train(recipe_for(TEXTS[:1], base, model={"train_only": "new_tokens"}, train={"steps": 1}))
    tokenizer, model = AutoTokenizer.from_pretrained(base), plain_model(base)
    ids = [*tokenizer(TEXTS[0]["text"]).input_ids, tokenizer.eos_token_id]
    (loss := mean_loss(model, [(ids, ids)])).backward()
    tables = [weight for name, weight in model.named_parameters() if name in TABLES]
    gradients = [table.grad[-30:] * table.detach().square().mean().sqrt() for table in tables]
    assert tiny.curve(run) == pytest.approx([loss.item()], rel=1e-4)
    assert tiny.curve(run, "grad_norm") == pytest.approx([torch.cat(gradients).norm().item()], rel=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gemma2"], ids=["untied", "tied", "scaled"])
def test_rows_beside_an_adapter_get_pefts_gradient(tmp_path, recipe_for, architecture):
    base = tiny.save_model(tmp_path / "base", architecture, tiny.tokenizer(None, specials=()))  # it lacks chat tokens
    plan, ours = ready(recipe_for(base=base, lora={"rank": 2}))
    scorer, batch = ours.scorer, plan.inputs.order.batch_at(1)
    assert scorer.path.rows_apart
    plain = plain_model(base)
    plain.resize_token_embeddings(plan.inputs.tokenizer.encoder.size)
    plain = get_peft_model(plain, scorer.model.active_peft_config)
    plain.load_state_dict(scorer.model.state_dict())
    segments = [example.segments[0] for example in batch]
    (expected := mean_loss(plain, [(each.tokens.tolist(), each.labels.tolist()) for each in segments])).backward()
    assert first_step_loss(ours, batch) == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(ours, plain)


@both_heads
def test_new_rows_train_at_their_own_rate_and_are_saved_as_they_were_used(
    tmp_path, recipe_for, base_model, text, architecture
):
    base = glotta.extend_tokenizer(base_model(architecture), text, new_tokens=30, output=tmp_path / "extended")
    rates = {"steps": 3, "learning_rate": 1e-4, "new_token_learning_rate": 0.1}
    run = glotta.train(recipe_for(TEXTS, base, train=rates, data={"validation": str(text), "max_length": 512}))
    tokenizer, before, after = AutoTokenizer.from_pretrained(base), plain_model(base), plain_model(run.model)
    moved = (after.lm_head.weight - before.lm_head.weight).norm(dim=1)
    assert moved[-30:].min() > 10 * moved[:-30].max() > 0
    documents = [[*tokenizer(each["text"]).input_ids, tokenizer.eos_token_id] for each in TEXTS]
    assert run.val_loss == pytest.approx(mean_loss(after, [(ids, ids) for ids in documents]).item(), rel=1e-4)


def test_half_precision_does_not_round_what_train_only_freezes(tmp_path, recipe_for, base_model, text):
    base = glotta.extend_tokenizer(base_model(), text, new_tokens=30, output=tmp_path / "extended")
    run = glotta.train(recipe_for(TEXTS, base, model={"train_only": "new_tokens"}, train={"precision": "bf16"}))
    assert changed(base, run.model).keys() == set(TABLES)


def test_train_only_needs_new_tokens(recipe_for, cli):
    status, _, said = cli("train", recipe_for(TEXTS, model={"train_only": "new_tokens"}))
    assert status == 2
    assert "no token is new" in said


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"], ids=["untied", "tied"])
@pytest.mark.parametrize("size", [300, 420], ids=["smaller", "larger"])
@pytest.mark.parametrize("sections", [{}, {"lora": {"rank": 2}}], ids=["full", "lora"])
def test_another_tokenizer_carries_the_embeddings_over(tmp_path, recipe_for, base_model, architecture, size, sections):
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", [*tiny.documents(5), {"text": tiny.foreign_text()}])
    own = glotta.train_tokenizer(corpus, vocab_size=size, output=tmp_path / "own")
    base, still = base_model(architecture), {"steps": 1, "learning_rate": 1e-12}
    run = glotta.train(recipe_for(TEXTS, base, model={"tokenizer": str(own)}, train=still, **sections))
    result = glotta.export(run, format="hf", output=tmp_path / "merged").folder

    old, new = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(result)
    assert new.get_vocab() == AutoTokenizer.from_pretrained(own).get_vocab()
    before, after = plain_model(base), plain_model(result)
    assert after.config.eos_token_id == new.eos_token_id
    shared = sorted(old.get_vocab().keys() & new.get_vocab().keys())
    spelled = next(token for token in sorted(new.get_vocab()) if token not in shared and "<|" not in token)
    pieces = sorted({piece.id for piece in old.backend_tokenizer.model.tokenize(spelled)})
    for table in ("get_input_embeddings", "get_output_embeddings"):
        old_rows, rows = (getattr(model, table)().weight.detach() for model in (before, after))
        assert len(rows) == size
        torch.testing.assert_close(rows[new.convert_tokens_to_ids(shared)], old_rows[old.convert_tokens_to_ids(shared)])
        row = rows[new.convert_tokens_to_ids(spelled)]
        torch.testing.assert_close(torch.linalg.lstsq(old_rows[pieces].T, row).solution @ old_rows[pieces], row)
