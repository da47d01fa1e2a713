"""Opens a data file as text: unpacked and decoded on the way, in bounded memory."""

import io
import os
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO, TextIO

from glotta.errors import UserError, first_line
from glotta.records.readers.encodings import choose_encoding, wrong_encoding

OnProgress = Callable[[float], None]  # takes the fraction that has been read, from 0 to 1

ARCHIVE_SUFFIXES = (".gz", ".zst", ".zstd", ".xz", ".bz2")
ROWS_BETWEEN_REPORTS = 64

_MAGIC_BYTES = 10  # enough to tell every kind of archive
_ZSTD = (b"\x28\xb5\x2f\xfd", *(bytes([first, 0x2A, 0x4D, 0x18]) for first in range(0x50, 0x60)))  # data, or skippable
_BZIP2_BLOCKS = (b"1AY&SY", b"\x17rE8P\x90")  # a block of data, or the end: "BZh" alone could be text


@dataclass(frozen=True, slots=True)
class DataFile:
    """What a reader needs to know about one file."""

    path: Path
    name: str  # as messages call it
    encoding: str | None
    used_keys: Callable[[Collection[str]], list[str]] = list  # those that make a record, and so mark a table's header
    on_progress: OnProgress = lambda _: None


def type_of(name: str) -> str:
    """Returns the suffix that says what a file holds: ".jsonl" for "a.JSONL.gz"."""
    path = PurePath(name.lower())
    return path.with_suffix("").suffix if path.suffix in ARCHIVE_SUFFIXES else path.suffix


@contextmanager
def open_text(file: DataFile) -> Iterator[tuple[TextIO, Callable[[], None]]]:
    """Yields the text, without its BOM and with every line ending as LF, and a function that reports progress.

    In UTF-8 an invalid byte arrives as a lone surrogate for `find_flaw` to report, and so costs only its record.
    """
    with open_bytes(file) as (content, _):
        encoding = choose_encoding(content, file.name, file.encoding)
    codec, errors = ("utf-8-sig", "surrogateescape") if encoding == "utf-8" else (encoding, "strict")
    with open_bytes(file) as (content, stored):
        size = max(os.fstat(stored.fileno()).st_size, 1)
        text = io.TextIOWrapper(content, codec, errors)
        try:
            yield text, lambda: file.on_progress(stored.tell() / size)
        except UnicodeError as error:
            problem = f"{file.name} is not valid {encoding} text ({getattr(error, 'reason', error)})."
            if encoding == file.encoding:
                raise wrong_encoding(problem, getattr(error, "object", b"")) from None
            raise UserError(problem, "Save it again.") from None


@contextmanager
def open_bytes(file: DataFile) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yields the unpacked content, and the stored file, whose position tells how far reading has come."""
    again = "Download or pack it again."
    damage: tuple[type[Exception], ...] = (OSError,)
    try:
        with file.path.open("rb") as stored:
            magic = stored.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
            content, own_errors = _unpacked(stored, magic)
            damage += own_errors
            if content is stored and _is_stub(magic, file.path):
                raise EOFError
            with content:
                yield content, stored
                # Python's xz and bzip2 readers stop in silence at a later stream that is damaged.
                if not content.read(1) and stored.read(1):
                    raise OSError("its end cannot be unpacked")
    except EOFError:
        raise UserError(f"{file.name}: the archive is cut short.", again) from None
    except damage as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"{file.name}: {error.strerror}.", "Check that the file can be read.") from None
        raise UserError(f"{file.name}: the archive is damaged: {first_line(error)}.", again) from None


def _unpacked(stored: BinaryIO, magic: bytes) -> tuple[Any, tuple[type[Exception], ...]]:
    """Returns a reader of the content, and what it raises on damage besides OSError.

    The first bytes decide, not the name: browsers unpack downloads. A Python build may lack any of these modules.
    """
    if magic.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.open(stored), (zlib.error,)
    if magic.startswith(b"\xfd7zXZ"):
        import lzma

        return lzma.open(stored), (lzma.LZMAError,)
    if magic.startswith(b"BZh") and magic.endswith(_BZIP2_BLOCKS):
        import bz2

        return bz2.open(stored), ()
    if magic.startswith(_ZSTD):  # not with `zstandard`, whose reader takes a cut-off frame for the end of the data
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        window = zstd.DecompressionParameter.window_log_max  # large dumps are packed with --long=31
        return zstd.open(stored, options={window: window.bounds()[1]}), (zstd.ZstdError,)
    return stored, ()


def _is_stub(magic: bytes, path: Path) -> bool:
    """Whether this is an archive that was cut before its first bytes could show it."""
    shortest = _MAGIC_BYTES if magic.startswith((b"BZh", b"\xfd")) else 4
    return len(magic) < shortest and path.suffix.lower() in ARCHIVE_SUFFIXES
