import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glotta.errors import UserError
from glotta.recipe.schema import Source
from glotta.records import limits
from glotta.records.readers import json as json_reader
from glotta.records.readers import text as text_reader
from glotta.records.reading import read_records
from tests.support.records import characters_and_peak_memory, shown

TEXTS = ["Olá, mundo", 'a\u2028b\u2029c\x85 "],[{', "नमस्ते 😀\n"]
ROWS = [{"text": text} for text in TEXTS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
LAYOUTS = {
    "lines": LINES,
    "escaped lines": "\n".join(map(json.dumps, ROWS)),
    "windows lines": "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "joined files": "\ufeff" + LINES.replace("\n", "\n\ufeff"),
    "array on one line": json.dumps(ROWS),
    "indented array": "\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_json_gives_the_same_texts(read, name, layout):
    assert shown(read(name, LAYOUTS[layout])) == TEXTS


@pytest.mark.parametrize("block", [3, 7, 16])
def test_an_array_keeps_its_texts_and_lines_wherever_the_buffer_ends(read, monkeypatch, block):
    monkeypatch.setattr(json_reader, "BLOCK_CHARACTERS", block)
    records = read("a.json", LAYOUTS["indented array"])
    assert shown(records) == TEXTS
    assert [record.place.number for record in records] == [2, 5, 8]


def test_records_on_one_line_are_counted_instead(read):
    assert shown(read("a.json", '[{"text": "a"}, {"text": ""}]')) == ["a", 'a.json, record 2: "text" is empty.']


def test_a_file_may_hold_a_single_record(read):
    [record] = read("a.json", '{"messages": [\n{"role": "assistant", "content": "Oi"}\n]}')
    assert record.messages == [{"role": "assistant", "content": "Oi"}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not valid JSON: unterminated string starting at column 10"),
        (b"# notes", 'not valid JSON: unexpected "# notes" at column 1'),
        (b'{"text": "caf\xe9"}', '"text" holds a byte that is not valid UTF-8 (0xe9)'),
        (b'{"text": "a\x00"}', "not valid JSON: a NUL character at column 12"),
        (rb'{"text": "a\u0000"}', '"text" holds a NUL character'),
        (rb'{"text": "\ud800"}', '"text" holds half of a surrogate pair (\\ud800)'),
        pytest.param(b'{"a":' * 200_000, "the record is nested too deeply", id="deep"),
    ],
)
def test_a_broken_line_costs_only_itself_even_when_it_comes_first(read, line, cause):
    records = read("a.json", line + b'\n\n{"text": "ok"}\n' + line)
    assert shown(records) == [f"a.json, line 1: {cause}.", "ok", f"a.json, line 4: {cause}."]


def test_a_record_beyond_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 50)
    rows = [{"text": "x" * 200}, {"text": "ok"}]
    records = read("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert shown(records) == ["a.jsonl, line 1: the line is longer than the limit of 50 characters.", "ok"]
    with pytest.raises(UserError, match="limit of 50 characters"):
        read("a.json", json.dumps(rows))
    with pytest.raises(UserError, match="line 2: the row is longer than the limit"):
        read("a.csv", 'text\n"' + "x\n" * 100 + '"')
    records = read("a.parquet", parquet(pa.Table.from_pylist(rows)))
    assert shown(records) == ["a.parquet, row 1: the row is longer than the limit of 50 bytes.", "ok"]


@pytest.mark.parametrize("layout", ["{}\n{}", "[\n{},\n{}]"])
def test_a_repeated_key_does_not_lose_a_value_in_silence(read, layout):
    bad, good = read("a.json", layout.format('{"text": "a", "text": "b"}', '{"text": "c", "text": "c"}'))
    assert bad.cause == 'the key "text" is given twice, with different values'
    assert shown([good]) == ["c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"text": "a"}\n{"text": "b"}]', "a.json, line 3: not valid JSON: expecting a comma"),
        ("a.json", '[\n{"text": "a"},\n{"text":\n b}]', 'a.json, line 4: not valid JSON: unexpected "b}]"'),
        ("a.json", '[\n{"text": "a"},', "a.json, line 2: the file ends before its array is closed"),
        ("a.jsonl", b"\x89PNG\r\n", "a.jsonl is an image, not text"),
        ("a.txt", bytes(range(256)) * 4, "a.txt is not text: it holds binary data"),
        ("a.txt", bytes(100), "a.txt is not text"),
        ("a.xlsx", LINES, "a.xlsx: not readable as xlsx"),
        ("a.txt", b"one\ncaf\xe9", "a.txt, line 2: the text holds a byte that is not valid UTF-8 (0xe9)"),
        ("a.txt", b"one\ntwo\x00", "a.txt, line 2: the text holds a NUL character"),
        ("a.parquet", LINES, "a.parquet: not readable as Parquet"),
    ],
)
def test_a_fault_of_the_whole_file_is_raised_with_its_place(read, name, content, message):
    with pytest.raises(UserError) as caught:
        shown(read(name, content))
    assert str(caught.value).startswith(message)


def test_empty_files_do_not_pass_in_silence(read, logged):
    assert read("a.jsonl", "") == read("b.json", "[]") == []
    assert logged == ["a.jsonl holds no records.", "b.json holds no records."]
    assert shown(read("a.txt", " \n")) == ["a.txt: the file holds no text."]


def test_a_text_file_is_one_document_that_can_be_read_twice(read, monkeypatch):
    monkeypatch.setattr(text_reader, "PIECE_CHARACTERS", 3)
    [document] = read("a.md", "\ufeffда\r\nнет\r\n😀")
    assert list(document.pieces) == list(document.pieces) == ["да\n", "нет", "\n😀"]


def test_a_null_in_parquet_is_a_bad_record_even_in_the_first_row(read):
    records = read("a.parquet", parquet(pa.table({"text": [None, *TEXTS], "id": range(4)})))
    assert shown(records) == ['a.parquet, row 1: "text" is missing or null.', *TEXTS]


def test_invalid_utf8_in_parquet_costs_only_its_row(read):
    table = pa.table({"text": pa.array([b"caf\xe9", b"ok"]).view(pa.string())})
    assert shown(read("a.parquet", parquet(table))) == [
        "a.parquet, row 1: the row holds bytes that are not valid UTF-8.",
        "ok",
    ]


def test_no_argument_leaks_from_one_tool_to_another_through_parquet(read):
    chats = [
        [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]},
        ]
        for call in ({"name": "f", "arguments": {"city": "Porto"}}, {"name": "g", "arguments": {"x": 1}})
    ]
    assert [record.messages for record in read("a.parquet", parquet(pa.table({"messages": chats})))] == chats


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
def test_memory_does_not_grow_with_the_file(write, name):
    rows = [json.dumps({"text": "x" * 4000})] * 5000
    source = write(name, f"[{','.join(rows)}]" if name == "a.json" else "\n".join(rows))
    characters, peak = characters_and_peak_memory(source)
    assert characters >= 20_000_000
    assert peak < 8_000_000


def test_progress_rises_to_one_in_proportion_to_bytes(write):
    write("data/a.jsonl", '{"text": "0123456"}\n' * 3000)
    write("data/b.txt", "x" * 20_000)
    fractions = []
    shown(read_records(Source(path="data"), fractions.append))
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < 0.5
    assert fractions[-2:] == [0.75, 1.0]
