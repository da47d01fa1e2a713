import gzip
import tracemalloc

import pytest
import zstandard

from glotta.errors import UserError
from glotta.records.reading import read_records
from tests.support.records import shown

PACKERS = {"gz": gzip.compress, "zst": zstandard.compress}
FILES = {"a.jsonl": '{"text": "да"}\n', "a.json": '[\n{"text": "да"}\n]', "a.txt": "да"}


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("name", FILES)
def test_an_archive_of_several_frames_reads_as_the_file_within(read, name, suffix):
    data = FILES[name].encode()
    assert shown(read(f"{name}.{suffix}", b"".join(map(PACKERS[suffix], (data[:3], b"", data[3:]))))) == ["да"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_cut_anywhere_is_an_error(read, suffix):
    packed = PACKERS[suffix](b'{"text": "a"}\n' * 50)
    for size in range(len(packed)):
        with pytest.raises(UserError, match="the archive is cut short"):
            read(f"a.jsonl.{suffix}", packed[:size])


@pytest.mark.parametrize("suffix", PACKERS)
def test_rubbish_after_an_archive_is_an_error(read, suffix):
    with pytest.raises(UserError, match="the archive is damaged"):
        read(f"a.jsonl.{suffix}", PACKERS[suffix](b'{"text": "a"}\n') + b"rubbish")


def test_a_file_that_a_browser_has_already_unpacked_still_reads(read):
    assert shown(read("a.jsonl.gz", FILES["a.jsonl"])) == ["да"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_is_never_unpacked_whole(write, suffix):
    source = write(f"a.txt.{suffix}", PACKERS[suffix](b"word " * 200_000) * 60)
    tracemalloc.start()
    try:
        characters = sum(len(piece) for record in read_records(source) for piece in record.pieces)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert characters == 60_000_000
    assert peak < 12_000_000
