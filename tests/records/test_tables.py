import datetime
import gzip
import io

import pytest
from openpyxl import Workbook

from glotta.errors import UserError
from glotta.records import limits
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
