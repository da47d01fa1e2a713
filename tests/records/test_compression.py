import bz2
import gzip
import lzma
import random
from functools import partial

import pytest
import zstandard

from glotta.errors import UserError
from tests.support.records import characters_and_peak_memory, shown

PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "xz": partial(lzma.compress, preset=1), "bz2": bz2.compress}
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
def test_an_archive_cut_in_a_later_frame_is_an_error(read, suffix):
    frame = PACKERS[suffix](b'{"text": "a"}\n' * 50)
    for size in range(4, len(frame)):
        with pytest.raises(UserError, match="the archive is cut short"):
            read(f"a.jsonl.{suffix}", frame + frame[:size])


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_damaged_later_frame_is_an_error(read, suffix):
    first, second = PACKERS[suffix](b"one\n"), PACKERS[suffix](random.Random(0).randbytes(30_000).hex().encode())
    with pytest.raises(UserError, match="the archive is damaged"):
        shown(read(f"a.txt.{suffix}", first + b"?" + second[1:]))


def test_zstd_reads_with_the_longest_window_and_after_a_skippable_frame(read):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, write_content_size=False)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    packed = packer.compress(FILES["a.jsonl"].encode()) + packer.flush()
    assert zstandard.get_frame_parameters(packed).window_size == 1 << 31
    assert shown(read("a.jsonl.zst", b"\x50\x2a\x4d\x18\x01\0\0\0?" + packed)) == ["да"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_reads_under_a_name_that_does_not_show_it(read, suffix):
    assert shown(read("a.txt", PACKERS[suffix](b"BZh9 is text"))) == shown(read("b.txt", "BZh9 is text"))


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_rubbish_after_an_archive_is_an_error(read, suffix):
    with pytest.raises(UserError, match="the archive is damaged"):
        read(f"a.jsonl.{suffix}", PACKERS[suffix](b'{"text": "a"}\n') + b"rubbish")


def test_a_file_that_a_browser_has_already_unpacked_still_reads(read):
    assert shown(read("a.jsonl.gz", FILES["a.jsonl"])) == ["да"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_is_never_unpacked_whole(write, suffix):
    source = write(f"a.txt.{suffix}", PACKERS[suffix](b"word " * 200_000) * 60)
    characters, peak = characters_and_peak_memory(source)
    assert characters == 60_000_000
    assert peak < 12_000_000
