"""`--columns` gives the result of the same file with glotta's own keys."""

import json

import pytest

import glotta
from tests.support import tiny


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "a.csv").write_text("FAQ\n\ntext;Frage, kurz;Antwort\nx;the cat;runs\ny;a dog;sleeps\n")
    return path


@pytest.mark.parametrize(
    ("task", "keys"), [("loss", ("prompt", "completion")), ("last-word", ("sentence", "last_word"))]
)
def test_eval_scores_the_named_columns(cli, base_model, table, tmp_path, task, keys):
    rows = [dict(zip(keys, row, strict=True)) for row in (("the cat", "runs"), ("a dog", "sleeps"))]
    expected = glotta.evaluate(base_model(), tiny.write_jsonl(tmp_path / "a.jsonl", rows), task=task)
    flags = ["--task", task, "--json", "--columns", "{}=frage, kurz, {}=Antwort".format(*keys)]
    assert json.loads(cli("eval", base_model(), "--data", table, *flags)[1]) == expected.to_json()


def test_generate_answers_the_named_column_and_keeps_the_files_names(base_model, table):
    first, _ = glotta.generate_file(base_model(), table, columns={"question": "Frage, kurz"}, max_new_tokens=4)
    answer = glotta.generate(base_model(), "the cat", max_new_tokens=4)
    assert first == {"text": "x", "Frage, kurz": "the cat", "Antwort": "runs", "generated": answer}


@pytest.mark.parametrize("command", ["eval", "generate"])
@pytest.mark.parametrize(
    ("columns", "message"),
    [("Antwort", "--columns is"), ("prompt=Fage,completion=Antwort", 'column "Fage"'), ("Antwort=prompt", "Antwort")],
)
def test_a_mistake_in_columns_is_named(cli, base_model, table, command, columns, message):
    status, _, error = cli(command, base_model(), "--data", table, "--columns", columns)
    assert (status, message.lower() in error.lower()) == (2, True), error
