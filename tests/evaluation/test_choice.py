"""`pairs` and `choice`, against the real lm-eval."""

import json

import pytest

import glotta
from glotta.fastpath import Scorer
from tests.support import tiny
from tests.support.local_tasks import samples_of, write_choice_task, write_task

pytest.importorskip("lm_eval")

COPA = [
    {
        "premise": "Tôi lục túi của tôi.",
        "choice1": "Tôi lấy một cuống vé.",
        "choice2": "Trời đang mưa.",
        "question": "effect",
        "label": 0,
    },
    {
        "premise": "Người đàn ông mở ô.",
        "choice1": "Nó rất nhỏ.",
        "choice2": "Trời bắt đầu mưa.",
        "question": "cause",
        "label": 1,
    },
]


def assert_alike(result, samples):
    for ours, theirs in zip(result.details, samples, strict=True):
        assert ours["log_probabilities"] == pytest.approx([each[0] for each in theirs["filtered_resps"]], rel=1e-4)
        assert ours["correct"] == theirs["acc"]


@pytest.mark.parametrize(("architecture", "bos"), [("llama", None), ("llama", "<s>"), ("gpt_neo", None)])
def test_each_option_has_the_likelihood_that_lm_eval_gives_it(tmp_path, architecture, bos):
    model = tiny.save_model(tmp_path / "model", architecture, tiny.tokenizer(bos=bos))
    data = tiny.write_jsonl(tmp_path / "data.jsonl", records := tiny.questions(12))
    samples, result = (
        samples_of(model, write_choice_task(tmp_path, "own", data), "own"),
        glotta.evaluate(model, data, task="choice"),
    )
    assert_alike(result, samples)
    assert result.accuracy_per_byte == sum(each["acc_bytes"] for each in samples) / 12
    assert result.chance["accuracy"] == pytest.approx(sum(1 / len(each["choices"]) for each in records) / 12)


def test_xcopa_is_joined_as_lm_evals_own_task_joins_it(base_model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", COPA)
    samples = samples_of(base_model(), write_task(tmp_path, "own", data, like="xcopa/default_vi.yaml"), "own")
    assert_alike(glotta.evaluate(base_model(), data, task="choice"), samples)


def test_pairs_are_scored_as_multiblimps_task_scores_them(base_model, tmp_path):
    data = tiny.write_jsonl(
        tmp_path / "data.jsonl", [{"sen": each["good"], "wrong_sen": each["bad"]} for each in tiny.minimal_pairs(8)]
    )
    samples = samples_of(base_model(), write_task(tmp_path, "own", data, like="multiblimp/multiblimp_rus.yaml"), "own")
    assert_alike(glotta.evaluate(base_model(), data, task="pairs"), samples)


def test_options_share_their_question_even_in_a_model_with_dropout(tmp_path, monkeypatch):
    model, lengths, lay_out = tiny.save_model(tmp_path / "model", "gpt2", resid_pdrop=0.1), [], Scorer._packed
    monkeypatch.setattr(
        Scorer, "_packed", lambda *given: (row := lay_out(*given), lengths.append(row[0]["input_ids"].numel()))[0]
    )
    record = {
        "question": (question := "the dog runs " * 20),
        "choices": ["a cat", "the dog", "a dog", "the cat"],
        "label": 0,
    }
    glotta.evaluate(model, tiny.write_jsonl(tmp_path / "data.jsonl", [record]), task="choice")
    assert lengths[-1] <= len(tiny.tokenizer().encode(question)) + 8


def test_models_are_compared_by_group_and_a_long_example_is_counted_and_left_out(base_model, tmp_path, cli):
    short = tiny.save_model(tmp_path / "short", max_position_embeddings=40, num_hidden_layers=1)
    data = tiny.write_jsonl(
        tmp_path / "data.jsonl", [*tiny.minimal_pairs(10), {"good": "a " * 60, "bad": "b", "kind": "a"}]
    )
    arguments = ("eval", base_model(), short, "--data", data, "--task", "pairs", "--by", "kind")
    _, output, said = cli(*arguments, "--json", "--output", tmp_path / "each.jsonl")
    first, second = json.loads(output)
    assert [(each["examples"], each["truncated"], each["by"]["a"]["examples"]) for each in (first, second)] == [
        (11, 0, 6),
        (10, 1, 5),
    ]
    assert "line 11 exceeds the context" in said

    rows = [json.loads(line) for line in (tmp_path / "each.jsonl").read_text("utf-8").splitlines()]
    hits = [[row["correct"] for row in rows[start : start + 10]] for start in (0, 11)]
    assert "differences" not in first
    assert second["differences"]["accuracy"]["value"] == pytest.approx((sum(hits[1]) - sum(hits[0])) / 10)
    assert second["by"]["b"]["accuracy"] == sum(hits[1][1::2]) / 5
    table = cli(*arguments)[1]
    assert all(each in table for each in ("chance", "50.0%", "b (5)", second["differences"]["accuracy"]["verdict"]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--task pairs --data copa.jsonl", 'lacks "good" and "bad"'),
        ("--task choice --data copa.jsonl --language ru", "no connecting words for ru"),
        ("--task choice --data copa.jsonl --by kind", 'no column "kind"'),
        ("--task choice --data copa.jsonl --reference copa.jsonl", "--reference is of no use to the task choice"),
        ("--task choice --data copa.jsonl --language vietnamese", "Did you mean vi"),
        ("--task choice", "nothing to score on"),
        ("--task translate --data lines.txt", "--reference"),
        ("--task answers --data lines.txt --language udm", "--language-sample"),
        ("--data lines.txt --by kind", "--by is of no use to the task loss"),
        ("--harness", "--language CODE"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_opened(tmp_path, cli, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl(tmp_path / "copa.jsonl", COPA)
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    status, _, said = cli("eval", "./absent", *arguments.split())
    assert (status, cause in said) == (2, True), said
