import json

import pytest
from transformers import AutoTokenizer

import glotta
from glotta.training.progress import sample_answers
from glotta.training.progress.report_inputs import ReportInputs
from tests.support import tiny
from tests.support.pages import Page


def stored(run):
    return json.loads((run.folder / "answers.json").read_text(encoding="utf-8"))


def said(run, when):
    return [exchange[when] and exchange[when]["text"] for exchange in stored(run)["exchanges"]]


@pytest.mark.parametrize(("architecture", "loss_on"), [("llama", "assistant"), ("gpt_neo", "all")])
def test_the_answers_are_those_of_the_base_and_of_the_result_asked_one_at_a_time(
    recipe_for, base_model, tmp_path, architecture, loss_on
):
    questions = ["the cat", "a small green river runs under the stone", "вода дом casa"]
    tiny.write_jsonl(tmp_path / "held.jsonl", [tiny.chat(question, "sleeps") for question in questions])
    base, data = base_model(architecture), {"validation": "held.jsonl", "loss_on": loss_on}
    run = glotta.train(recipe_for(base=base, lora={"rank": 4}, data=data, train={"learning_rate": 1e-2}))
    assert [exchange["prompt"] for exchange in stored(run)["exchanges"]] == questions
    assert (stored(run)["held_out"], said(run, "expected")) == (True, ["sleeps"] * 3)
    for when, model in (("before", base), ("after", run)):
        assert said(run, when) == [glotta.generate(model, q, max_new_tokens=32).rstrip("\ufffd") for q in questions]
    assert said(run, "before") != said(run, "after")


def test_asking_changes_nothing_in_training(recipe_for, monkeypatch, tmp_path):
    recipe = recipe_for(lora={"rank": 4, "dropout": 0.3}, train={"activation_checkpointing": True})
    asked = glotta.train(recipe)
    monkeypatch.setattr(ReportInputs, "note_start", lambda *_: None)
    unasked = glotta.train(recipe, [f"output={tmp_path / 'unasked'}"])
    assert all(said(asked, "before"))
    assert tiny.curve(asked) == tiny.curve(unasked)
    tiny.assert_same_weights(asked, unasked)


def test_text_is_continued_and_training_prompts_are_labelled(recipe_for, base_model):
    records = tiny.documents(4)
    run = glotta.train(recipe_for(records, data={"max_length": 64}, train={"steps": 1}))
    first = stored(run)["exchanges"][0]
    assert records[0]["text"].startswith(first["prompt"])
    assert len(AutoTokenizer.from_pretrained(base_model()).encode(first["prompt"])) <= 24
    assert "Training prompts" in Page(run.folder / "report.html").text


def test_the_answers_before_training_outlast_a_resume_and_follow_a_checkpoint(recipe_for, tmp_path):
    recipe = recipe_for(train={"steps": 2, "learning_rate": 1e-2})
    run = glotta.train(recipe)
    before, after = said(run, "before"), said(run, "after")
    checkpoint = run.folder / "checkpoints" / "step-00000002"
    branch = glotta.train(recipe, ["train.steps=4", f"output={tmp_path / 'branch'}"], from_checkpoint=checkpoint)
    longer = glotta.train(recipe, ["train.steps=4"])
    assert said(longer, "before") == said(branch, "before") == before
    assert said(longer, "after") == said(branch, "after") != after


def test_a_model_that_cannot_generate_trains_all_the_same(recipe_for, monkeypatch, capsys, tmp_path):
    def refuse(*_):
        raise RuntimeError("no cache")

    recipe = recipe_for()
    expected = glotta.train(recipe, [f"output={tmp_path / 'expected'}"])
    monkeypatch.setattr(sample_answers, "_greedy", refuse)
    run = glotta.train(recipe)
    assert "Warning: The report will lack the answers before training: no cache" in capsys.readouterr().err
    tiny.assert_same_weights(run, expected)
    assert (run.folder / "report.html").exists()


def test_a_masked_model_gives_no_answers_and_the_log_and_the_report_say_why(recipe_for, tmp_path):
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", tiny.documents(20))
    glotta.train_tokenizer([corpus], vocab_size=400, kind="wordpiece", output=tmp_path / "tokenizer")
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    model = {"base": None, "architecture": "bert", "tokenizer": "tokenizer", "config": shape}
    run = glotta.train(recipe_for(tiny.documents(20), model=model, train={"objective": "masked", "steps": 1}))
    page, reason = Page(run.folder / "report.html"), "a masked model does not write text"
    assert (run.folder / "train.log").read_text().count(reason) == page.text.count(reason) == 1
    assert "[MASK]" in "".join(page.marked)
