import datetime

import pytest
from openpyxl import Workbook
from openpyxl.styles.numbers import BUILTIN_FORMATS

from glotta.records import read_records, source_at

# What SheetJS's ssf and the npm package numfmt show, without their padding.
SHOWN = [
    (0.155, "0%", "16%"),
    (0.15, "0.0%", "15.0%"),
    (0.15, "0%;[Red]-0%", "15%"),
    (-0.15, r"0.00\ %_)", "-15.00 %"),
    (15, '0"%"', "15%"),
    (1.005, "0.00", "1.01"),
    (-0.001, "0.00", "0.00"),
    (0.5, "#.0#", ".5"),
    (1234567.5, "#,##0", "1,234,568"),
    (1234567, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "1.2M"),
    (-1234.5, '"$"#,##0.00', "-$1,234.50"),
    (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
    (-1234.5, BUILTIN_FORMATS[44], "$(1,234.50)"),
    (0, BUILTIN_FORMATS[43], "-"),
    (0, '"yes";"yes";"no"', "no"),
    (12345678, "000-00-0000", "012-34-5678"),
    (9.999, "0.00E+00", "1.00E+01"),
    (0.000012, "##0.0E+0", "12.0E-6"),
    (12.25, "# ?/?", "12 1/4"),
    (2.5, 'General" kg"', "2.5 kg"),
    ("Ana", '"Dr. "@', "Dr. Ana"),
    (" as it is ", BUILTIN_FORMATS[43], " as it is "),
    (datetime.timedelta(hours=26, minutes=5), "[h]:mm:ss", "26:05:00"),
    (datetime.timedelta(minutes=90), "[mm]:ss", "90:00"),
    (datetime.time(0, 5, 30, 500_000), "mm:ss.0", "05:30.5"),
    (datetime.time(14, 30), "h:mm AM/PM", "14:30"),
    (datetime.datetime(2024, 2, 1), "d-mmm-yy", "2024-02-01"),
]


@pytest.fixture
def answers(write):
    def read(cells):
        book = Workbook()
        book.active.append(["question", "answer"])
        for value, style, *_ in cells:
            book.active.append(["Q", value])
            book.active.cell(book.active.max_row, 2).number_format = style
        book.save("a.xlsx")
        return [record.messages[1]["content"] for record in read_records(source_at("a.xlsx"))]

    return read


def test_a_cell_reads_as_the_spreadsheet_shows_it(answers, logged):
    assert answers(SHOWN) == [text for *_, text in SHOWN]
    assert logged == []


def test_a_format_that_is_not_understood_is_named_once(answers, logged):
    assert answers([(12, "[DBNum1]0"), (0.5, "[DBNum1]0")]) == ["12", "0.5"]
    assert ['"[DBNum1]0" is not understood' in line for line in logged] == [True]
