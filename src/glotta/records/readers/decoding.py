"""Files as streams of characters."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from glotta.errors import UserError

_SAVE_AS_UTF8, _UNPACK = "Save it as UTF-8.", "Unpack it first."
_SIGNATURES: dict[bytes | tuple[bytes, ...], tuple[str, str]] = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): ("UTF-32 text", _SAVE_AS_UTF8),
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): ("UTF-16 text", _SAVE_AS_UTF8),
    b"\x1f\x8b": ("a gzip archive", _UNPACK),
    b"\x28\xb5\x2f\xfd": ("a Zstandard archive", _UNPACK),
    b"PK\x03\x04": ("a zip archive", _UNPACK),
    b"PAR1\x15": ("a Parquet file", "Rename it to end in .parquet."),
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run git lfs pull."),
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, without its BOM and with every line ending as LF.

    An invalid byte arrives as a lone surrogate for `find_flaw` to report, so it costs one record and not the file.
    """
    try:
        with path.open("rb") as file:
            _refuse_other_content(path, file.peek())
            with io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape") as text:
                yield text
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.\nCheck that the file can be read.") from None


def fraction_read(text: TextIO) -> float:
    return text.buffer.tell() / max(os.fstat(text.fileno()).st_size, 1)


def _refuse_other_content(path: Path, head: bytes) -> None:
    for signature, (content, remedy) in _SIGNATURES.items():
        if head.startswith(signature):
            raise UserError(f"{path} is {content}.\n{remedy}")
    if b"\0" in head[:4]:
        raise UserError(f"{path} starts with NUL bytes, as binary files and UTF-16 text do.\n{_SAVE_AS_UTF8}")
