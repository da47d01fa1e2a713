import pytest

from glotta.errors import UserError
from tests.support.records import shown

ROW = {"Frage": "Q", "Antwort": "A", "text": "T"}


@pytest.mark.parametrize(
    ("row", "columns", "expected"),
    [
        (ROW, {"prompt": "Frage", "completion": "antwort"}, ["Q", "A"]),
        (ROW, {"text": "Frage"}, "Q"),
        ({"question": "Q", "answer": "A"}, {"text": "answer"}, "A"),
        ({"question": "Q", "answer": "A"}, {"question": "answer", "answer": "question"}, ["A", "Q"]),
        ({"instruction": "Q", "input": "I", "target": "A"}, {"output": "target"}, ["Q\n\nI", "A"]),
        ({"input": "Q", "target": "A"}, {"prompt": "input", "completion": "target"}, ["Q", "A"]),
    ],
)
def test_columns_decide_what_a_record_is(parse, row, columns, expected):
    assert shown(parse(row, columns=columns)) == [expected]


def test_an_optional_column_may_be_absent_from_the_first_records(parse):
    row = {"prompt": "Q", "completion": "A"}
    assert shown(parse(*[row] * 30, row | {"rules": "S"}, columns={"system": "rules"}))[-1] == ["S", "Q", "A"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": "Frag"}, 'no column "Frag", only "Frage", "Antwort", "text".\nCorrect columns. Did you mean "Frage"'),
        ({"prompt": "Frage", "completion": "Antwort", "system": "Rolle"}, 'there is no column "Rolle"'),
        ({"txt": "Frage"}, "not one of glotta's keys.\nUse one of answer, "),
        ({"Frage": "prompt"}, "looks reversed: glotta's key comes first, then the file's. Write columns: {prompt: "),
        ({"text": "answer"}, "Write columns: {answer: text}"),
        ({"prompt": "Frage"}, 'a record needs "c'),
        ({"text": "Frage", "answer": "Antwort"}, 'no format has the keys "text", "answer" together'),
    ],
)
def test_a_wrong_mapping_says_how_to_put_it_right(parse, columns, message):
    with pytest.raises(UserError) as caught:
        parse(ROW, columns=columns)
    assert message in str(caught.value)


def test_plain_text_has_no_columns(read):
    with pytest.raises(UserError, match="has no columns"):
        read("a.txt", "T", columns={"text": "body"})
