"""The records of the tasks `pairs`, `choice` and `translate`, as they are published and as people type them."""

import pytest

from glotta import UserError
from glotta.records import BadRecord, groups_of, read_minimal_pairs, read_questions, read_translations, source_at
from tests.support import tiny


def read(reader, folder, name, text, columns=None):
    (folder / name).write_text(text, encoding="utf-8")
    return list(reader(source_at(folder / name, columns)))


@pytest.mark.parametrize(
    "header",
    ["good,bad", "sentence_good,sentence_bad", "source_sentence,target_sentence", "sen,wrong_sen", " Good,BAD"],
)
def test_a_pair_has_its_right_sentence_first(tmp_path, header):
    (pair,) = read(read_minimal_pairs, tmp_path, "a.csv", f"My pairs\n\n{header},kind\nHe runs. ,He run.,agreement\n")
    assert (pair.text, pair.options, pair.label) == ("", ["He runs.", "He run."], 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"question": "Why?", "choices": ["x", "y", 3], "label": 1}'),
        ("a.jsonl", '{"question": "Why?", "choices": ["x", "y", "3"], "answer": "B"}'),
        ("a.jsonl", '{"prompt": "Why?", "solution0": "x", "solution1": "y", "solution2": "3", "label": 1.0}'),
        ("a.csv", 'question,choices,label\nWhy?,"[""x"", ""y"", ""3""]",1'),
        ("a.csv", "question,choices,label\nWhy?,\"['x', 'y', '3']\",1.0"),
        ("a.csv", "Question;A;B;C;D;Answer\nWhy?;x;y;3;;y"),
        ("a.csv", "Question,Option 1,Option 2,Option 3,Label\nWhy?,x,y,3,1"),
        ("a.tsv", "question\toption_a\toption_b\toption_c\tanswer\nWhy?\tx\ty\t3\tb"),
        ("a.csv", "question,mc_answer1,mc_answer2,mc_answer3,correct_answer_num\nWhy?,x,y,3,2"),
    ],
)
def test_a_question_is_the_same_in_every_spelling(tmp_path, name, text):
    (question,) = read(read_questions, tmp_path, name, text)
    assert (question.text, question.options, question.label) == ("Why?", ["x", "y", "3"], 1)


def test_a_passage_comes_before_its_question(tmp_path):
    text = "flores_passage,question,mc_answer1,mc_answer2,correct_answer_num\nIt rained.,Why?,x,y,1"
    assert read(read_questions, tmp_path, "a.csv", text)[0].text == "It rained.\nWhy?"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"label": 3}, '"label" is 3, and the options count from 0 to 1'),
        ({"label": -1}, "count from 0 to 1"),
        ({"label": "z"}, "not the number, the letter or the text of an option"),
        ({"label": "a", "choices": ["b", "a"]}, "the letter of one option and the text of another"),
        ({"label": None}, 'lacks "label", and has "question", "choices" (name its columns with --columns label='),
        ({"question": "cause"}, '"premise" is missing'),
        ({"question": "efect", "premise": "It rained."}, 'takes "cause", "effect" or a whole question'),
        ({"choices": ["x"]}, "fewer than two options"),
        ({"choices": "['x' 'y']"}, '"choices" is text, not a list'),
        ({"choices": None, "a": "x", "b": "y", "d": "z"}, '"c" is missing'),
    ],
)
def test_a_bad_question_names_its_fault(tmp_path, fields, cause):
    file = tiny.write_jsonl(tmp_path / "a.jsonl", [{"question": "Why?", "choices": ["x", "y"], "label": 0} | fields])
    (bad,) = read_questions(source_at(file))
    assert cause in str(bad)


def test_two_files_pair_up_line_by_line_and_must_be_equally_long(tmp_path):
    def both(ours, theirs):
        (tmp_path / "b.txt").write_bytes(theirs.encode())
        return read(lambda source: read_translations(source, source_at(tmp_path / "b.txt")), tmp_path, "a.txt", ours)

    first, bad, last = both("one\n\ntwo\nthree\u2028four\n\n", "\ufeffum\r\n\r\n\r\ntrês")
    assert [(each.source, each.reference) for each in (first, last)] == [("one", "um"), ("three\u2028four", "três")]
    assert (type(bad), str(bad.place)) == (BadRecord, f"{tmp_path / 'b.txt'}, line 3")
    with pytest.raises(UserError, match=r"a\.txt has 2 lines, and .*b\.txt has 1\."):
        both("one\ntwo", "um")


def test_groups_go_by_a_column_in_any_case_which_must_exist():
    assert groups_of([{"Kind": " a"}, {"kind": 2}, {}], "KIND", "file") == ["a", "2", "(none)"]
    with pytest.raises(UserError, match=r'no column "knd"\. Did you mean "kind"'):
        groups_of([{"kind": "a"}], "knd", "file")


def test_labels_that_count_from_1_spoil_the_whole_file_until_the_user_says_so(tmp_path):
    text = "question,A,B,answer\nWhy?,x,y,1\nHow?,x,y,2"
    with pytest.raises(UserError, match=r"(?s)line 3.*seem to count from 1.*correct_answer_num"):
        read(read_questions, tmp_path, "a.csv", text)
    assert [each.label for each in read(read_questions, tmp_path, "a.csv", text, "correct_answer_num=answer")] == [0, 1]
