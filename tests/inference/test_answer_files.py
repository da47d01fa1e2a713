import json
import os
import signal

import pytest
from openpyxl import load_workbook

import glotta
from glotta.inference import AnswerFile
from glotta.records import read_records, source_at
from tests.support import tiny

ANSWERS = ["=1+1", "#N/A", 'a "b",\tc;\nd', "007", "вода \x1b[2J _x001B_ " + "漢" * 40]
RECORDS = [{"id": 10**17 + n, "prompt": f"q{n}", "generated": text} for n, text in enumerate(ANSWERS)]


def written(path, records):
    file = AnswerFile(path)
    with file.claimed():
        file.write(records)
    return path


def answers_in(path):
    return [record.messages[-1]["content"] for record in read_records(source_at(path, "completion=generated"))]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.json", b"{"),
        ("a.CSV", b"id,prompt"),
        ("a.tsv", b"id\tprompt"),
        ("a.xlsx", b"PK"),
        ("a.parquet", b"PAR1"),
        ("a.jsonl.gz", b"\x1f\x8b"),
        ("a.csv.zst", b"\x28\xb5"),
    ],
)
def test_answers_are_written_as_the_suffix_says_and_read_back(tmp_path, name, start):
    path = written(tmp_path / name, [*RECORDS[:-1], RECORDS[-1] | {"id": "last", "more": {"a": [1], "b": {}}}])
    assert (path.read_bytes()[: len(start)], answers_in(path), list(tmp_path.iterdir())) == (start, ANSWERS, [path])


def test_any_other_suffix_is_json_lines(tmp_path):
    assert list(map(json.loads, written(tmp_path / "a.out", RECORDS).read_bytes().splitlines())) == RECORDS


def test_text_stays_text_in_a_workbook_and_csv_warns_that_it_cannot_say_so(tmp_path, capsys):
    sheet = load_workbook(written(tmp_path / "a.xlsx", RECORDS)).active
    assert ({cell.data_type for row in sheet for cell in row}, sheet["A3"].value) == ({"s"}, "100000000000000001")
    written(tmp_path / "a.csv", RECORDS)
    assert "has 1 cell that a spreadsheet may run as a formula" in capsys.readouterr().err


def test_generate_writes_a_workbook(base_model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "q.jsonl", [{"prompt": "=a cat"}])
    glotta.generate_file(base_model(), data, output=tmp_path / "a.xlsx", max_new_tokens=2)
    assert [cell.value for cell in load_workbook(tmp_path / "a.xlsx").active["A"]] == ["prompt", "=a cat"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xls", "cannot be written"), ("a.xlsx.gz", "cannot be written"), ("a.xlsx", "longer than a cell's 32,767")],
)
def test_what_cannot_be_written_is_refused_before_the_model_is_looked_for(tmp_path, cli, name, message):
    data = tiny.write_jsonl(tmp_path / "q.jsonl", [{"prompt": "a" * 40_000}])
    status, _, said = cli("generate", tmp_path / "absent", "--data", data, "--output", tmp_path / name)
    assert (status, message in said, list(tmp_path.iterdir())) == (2, True, [data])


def test_an_answer_too_long_for_a_cell_is_kept_whole(tmp_path):
    with pytest.raises(glotta.GlottaError, match=r"The answers are in \S+a.xlsx.partial.jsonl"):
        written(tmp_path / "a.xlsx", [{"prompt": "q", "generated": "a" * 40_000}])
    assert answers_in(tmp_path / "a.xlsx.partial.jsonl") == ["a" * 40_000]


@pytest.mark.parametrize(("name", "growing"), [("a.xlsx", "a.xlsx.partial.jsonl"), ("a.jsonl", "a.jsonl")])
def test_a_second_command_is_refused_and_a_stopped_job_keeps_its_answers(tmp_path, name, growing):
    def two_and_a_signal():
        yield from RECORDS[:2]
        assert answers_in(tmp_path / growing) == ANSWERS[:2]  # which even a kill would leave
        with pytest.raises(glotta.UserError, match="already exists"):
            written(tmp_path / name, RECORDS)
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        written(tmp_path / name, two_and_a_signal())
    assert (answers_in(tmp_path / name), list(tmp_path.iterdir())) == (ANSWERS[:2], [tmp_path / name])
