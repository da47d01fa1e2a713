import csv
import datetime
import gzip
import io

import pytest
from openpyxl import Workbook, load_workbook

from glotta.errors import UserError
from glotta.records import limits
from glotta.records.readers.xlsx import sheet_xml
from glotta.records.reading import read_records
from tests.support.records import shown

HEADER = ["question", "answer"]
CHATS = [["Olá, tudo bem; sim?", 'Diga "sim"\n\nou não'], ["2+2", "4"]]
PLAIN = 'question,answer\n"Olá, tudo bem; sim?","Diga ""sim""\n\nou não"\n2+2,4\n'
SEMICOLONS = PLAIN.replace("n,a", "n;a").replace('","', '";"').replace("2,4", "2;4")
LAYOUTS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "semicolons": SEMICOLONS,
    "declared": "sep=;\n" + SEMICOLONS,
    "tabs in UTF-16": SEMICOLONS.replace("n;a", "n\ta").replace('";"', '"\t"').replace("2;", "2\t").encode("utf-16"),
    "titles": "Text\nExported on Monday, by Ana, for Bia\n\n" + SEMICOLONS,
    "blanks": ',,,\n, Question ,,ANSWER\n,"Olá, tudo bem; sim?",,"Diga ""sim""\n\nou não"\n,,,\n\n,2+2,,4,\n',
    "spaces": PLAIN.replace("n,a", "n, a").replace('","', '", "').replace("2,4", "2, 4"),
    "joined files": PLAIN.replace("2+2", "\ufeffquestion,answer\n2+2"),
    "packed": gzip.compress(PLAIN.encode()),
}


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_csv_gives_the_same_chats(read, layout):
    assert shown(read("a.csv", LAYOUTS[layout])) == CHATS


def test_a_header_is_found_by_the_names_in_columns(read):
    records = read("a.csv", "Liste\nFrage;Antwort\nQ;  A", columns={"prompt": "Frage", "completion": "Antwort"})
    assert shown(records) == [["Q", "  A"]]


def test_in_a_single_column_a_comma_is_text(read):
    assert shown(read("a.csv", 'text\na, b\n"c, d"\n')) == ["a, b", "c, d"]


def test_tsv_without_quoting_keeps_its_quotation_marks(read):
    assert shown(read("a.tsv", 'question\tanswer\n"Hi" means?\t"Oi\nQ\tA\n')) == [['"Hi" means?', '"Oi'], ["Q", "A"]]


@pytest.mark.parametrize("filler", [0, 20_000], ids=["at the start", "far down"])
@pytest.mark.parametrize(
    "rows",
    [
        [["Q", '"open'], ["R", "B"], ["S", 'is 5"']],
        [['"Hello', "Olá"], ['you"', "você"]],
        [['"one', 'two"']],
        [["Q", '"open'], ["R", "B"]],
        [['"Hi" means?', "Oi"]],
    ],
)
def test_a_stray_quote_in_a_tsv_merges_no_rows_and_is_mentioned(read, logged, rows, filler):
    rows = [*[["Q", "A"]] * filler, *rows, ["last", "row"]]
    records = read("a.tsv", "".join("\t".join(row) + "\n" for row in [HEADER, *rows]))
    assert shown(records) == rows
    assert [record.place.number for record in records] == list(range(2, len(rows) + 2))
    assert len(logged) == 1
    assert "quotation mark" in logged[0]


@pytest.mark.parametrize("answer", ["one\ntwo", "a\tb", "def f():\n\treturn 1", "a\tb\nc\td"])
def test_a_quoted_cell_in_a_tsv_keeps_its_tabs_and_lines(read, answer):
    assert shown(read("a.tsv", f'question\tanswer\nQ\t"{answer}"\nR\tB\n')) == [["Q", answer], ["R", "B"]]


def test_two_quoted_cells_in_a_row_of_a_tsv_are_no_accident(read):
    assert shown(read("a.tsv", 'question\tanswer\n"a\tb\nc"\t"d\ne\tf"\n')) == [["a\tb\nc", "d\ne\tf"]]


@pytest.mark.parametrize("content", ['question\tanswer\tid\nQ\t"open\t1\nR\tB\nS\t5"\t3\n', 'text\n"a\nb"\n'])
def test_lines_of_a_tsv_that_may_or_may_not_be_one_row_are_named(read, logged, content):
    read("a.tsv", content)
    assert logged[0].startswith("a.tsv, line 2: a quotation mark opens a cell that takes in the lines below")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\none\nquestion, answer\ntwo\n", ["one", "question, answer", "two"]),
        ("text,label\none,a\nquestion,answer\ntwo,b\n", ["one", "question", "two"]),
        ("prompt,output,id\nQ,A,1\nprompt,output,input\n", [["Q", "A"], ["prompt", "output"]]),
    ],
)
def test_a_row_that_names_more_keys_than_the_header_is_still_a_row(read, content, expected):
    assert shown(read("a.csv", content)) == expected


@pytest.mark.parametrize(
    "rows",
    [
        [["en", "pt"], ["cat", "gato"], ["text", "texto"], ["dog", "cão"]],
        [["a?", "A"], ["b?", "B"], HEADER, ["z?", "Z"]],
        [["apple"], ["pear"], ["text"], ["word"]],
    ],
)
def test_rows_of_data_above_a_false_header_are_bad_records(read, rows):
    in_csv = read("a.csv", "\n".join(map(",".join, rows)))
    for records, unit in ((in_csv, "line"), (read("a.xlsx", saved(workbook(data=rows))), "row")):
        assert [record.place.number for record in records] == [1, 2, 4]
        assert all(f"is above {unit} 3, which is taken for the header" in record.cause for record in records[:2])


@pytest.mark.parametrize(
    "notes", ["Author,Ana\nFormat,text\n\n", "Author:,Ana\nDate:,2024\n", "# By,Ana\n# On,Monday\n", "Text\nBy Ana\n"]
)
def test_notes_above_the_header_are_passed_over_with_a_word(read, logged, notes):
    assert shown(read("a.csv", notes + PLAIN)) == CHATS
    assert logged[0].endswith("is the header; passing over the 2 rows above it.")


def test_labels_above_a_single_column_are_notes(read):
    assert shown(read("a.csv", "Author:,Ana\nDate:,2024\ntext\none\n")) == ["one"]


def test_a_long_cell_is_read_without_changing_the_limit_for_other_readers(write):
    limit = csv.field_size_limit()
    records = read_records(write("a.tsv", f"text\tid\n{'x' * (limit + 1)}\t1\n" + "y\t2\n" * 100))
    assert shown([next(records)]) == ["x" * (limit + 1)]
    assert csv.field_size_limit() == limit < limits.MAX_RECORD_CHARACTERS


def test_a_row_with_too_many_or_too_few_cells_is_a_bad_record_at_its_first_line(read):
    _, many, few = shown(read("a.csv", 'question,answer\n"a\nb",c\nQ,yes, of course\nQ\n'))
    assert many.startswith("a.csv, line 4: the row has 3 cells and the header 2")
    assert few == 'a.csv, line 5: "answer" is missing or null.'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('question,answer\nQ,"open\nQ,A\n', "a.csv, line 2: a quoted cell in this row is not closed"),
        ("question,answer,Answer\nQ,A,B\n", 'a.csv, line 1: two columns are named "answer"'),
        ("Liste\nFrage;Antwort\nQ, R, S;A\n", 'its keys are "Frage", "Antwort"'),
        ("Q,A\n", "a.csv, line 1: there is no header"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(UserError, match=message):
        read("a.csv", content)


def test_a_sheet_may_have_titles_and_margins(read):
    rows = [["My data"], [], *([None, *row] for row in [["Question", "Answer"], CHATS[0], [], CHATS[1]])]
    assert shown(read("a.xlsx", saved(workbook(data=rows)))) == CHATS


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (4.0, "General", "4"),
        (0, "General", "0"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-5, "General", "0.00001"),
        (0.5, "0%", "50%"),
        (1234, "00000", "01234"),
        (True, "General", "TRUE"),
        (datetime.date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
    ],
)
def test_a_cell_reads_as_a_person_would_write_it(read, value, style, text):
    book = workbook(data=[HEADER, ["Q", value]])
    book["data"]["B2"].number_format = style
    assert shown(read("a.xlsx", saved(book))) == [["Q", text]]


def test_a_cell_without_a_value_is_a_bad_record_only_in_a_column_that_is_used(read):
    rows = [[*HEADER, "input", "length"], ["Q", "A", "=1+1"], ["Q", "#N/A"], ["Q", "A", None, "=LEN(B4)"]]
    formula, error, good = shown(read("a.xlsx", saved(workbook(data=rows))))
    assert formula.startswith('a.xlsx, row 2: "input" is a formula with no saved value')
    assert error == 'a.xlsx, row 3: "answer" is the error #N/A.'
    assert good == ["Q", "A"]


def test_a_cell_merged_downwards_counts_in_each_of_its_rows(read):
    book = workbook(data=[[*HEADER, "system"], ["Q", "A", "S"], ["R", "B"], ["T", "C"]])
    book["data"].merge_cells("C2:C3")
    assert shown(read("a.xlsx", saved(book))) == [["S", "Q", "A"], ["S", "R", "B"], ["T", "C"]]


def test_openpyxl_still_has_the_private_method_that_gives_a_sheets_xml():
    book = workbook(data=[HEADER])
    book["data"].merge_cells("A1:A2")
    with sheet_xml(load_workbook(io.BytesIO(saved(book)), read_only=True)["data"]) as xml:
        assert b'<mergeCell ref="A1:A2"' in xml.read()


def test_every_sheet_is_read_or_named(read, logged):
    book = workbook(notes=[["Ask Ana"]], one=[HEADER, CHATS[0]], old=[HEADER, ["Q", "A"]], two=[HEADER, CHATS[1]])
    book["old"].sheet_state = "hidden"
    assert shown(read("a.xlsx", saved(book))) == CHATS
    assert 'a.xlsx, sheet "old" is hidden, and is passed over.' in logged
    assert 'a.xlsx, sheet "notes" has no header with known columns, and is passed over.' in logged


def test_a_workbook_that_unpacks_beyond_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(UserError, match="more than the limit of 1,000 bytes"):
        read("a.xlsx", saved(workbook(data=[HEADER])))
