from collections import Counter

import pytest

from glotta.errors import UserError
from glotta.recipe.schema import Source
from glotta.records.reading import read_records
from tests.support.records import shown

ROWS = [{"text": str(number)} for number in range(4001)]
BOOK = "".join(f"This is line {number} of the book.\n" for number in range(20_000))


@pytest.mark.parametrize("share", [0.01, 0.1, 0.4, 0.75, 1.0])
def test_a_fraction_is_exact_to_one_record_over_every_prefix_and_the_same_each_time(parse, share):
    kept = list(map(int, shown(parse(*ROWS, sample=share))))
    assert abs(len(kept) - share * len(ROWS)) < 1
    assert all(abs(count - share * (number + 1)) < 1 for count, number in enumerate(kept, start=1))
    assert list(map(int, shown(parse(*ROWS, sample=share)))) == kept


@pytest.mark.parametrize(("share", "period"), [(0.5, 2), (0.25, 4), (0.75, 4), (0.4, 5)])
def test_periodic_data_is_sampled_evenly(parse, share, period):
    phases = Counter(int(text) % period for text in shown(parse(*ROWS, sample=share)))
    assert [phases[phase] * period / len(ROWS) for phase in range(period)] == pytest.approx([share] * period, abs=0.05)


def test_a_count_keeps_the_first_records_and_reads_no_further(write):
    write("data/a.jsonl", '{"text": "a"}\n{"text": "b"}')
    write("data/b.parquet", "broken")
    assert shown(read_records(Source(path="data", sample=2))) == ["a", "b"]
    assert shown(read_records(Source(path="data", sample=1))) == ["a"]


def test_one_text_file_is_sampled_in_passages_of_whole_lines(read, logged):
    passages = shown(read("a.txt", BOOK, sample=0.1))
    assert sum(map(len, passages)) == pytest.approx(len(BOOK) / 10, rel=0.04)
    assert all(passage in BOOK and passage.startswith("This") and passage.endswith("\n") for passage in passages)
    assert BOOK.index(passages[-1]) > 0.9 * len(BOOK)
    assert logged[-1].startswith(f"a.txt: sampled {len(passages)} of ")


def test_a_count_takes_the_first_lines_of_one_text_file(read, logged):
    assert shown(read("a.txt", "a\nb\nc\n", sample=2)) == ["a\nb\n"]
    assert logged == ["a.txt: sampling no more than the first 2 lines."]


def test_a_sample_of_nothing_is_an_error(parse):
    with pytest.raises(UserError, match="keeps none of its 3 records"):
        parse(*ROWS[:3], sample=0.001)
