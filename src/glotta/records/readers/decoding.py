"""Files as streams of characters."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from glotta.console import say_once
from glotta.errors import UserError
from glotta.records.readers.compression import open_bytes
from glotta.records.readers.encodings import encoding_advice, unmarked_utf16, utf8_evidence
from glotta.records.readers.files import DataFile

SAMPLE_BYTES = 1 << 16
SAMPLES_TO_SEARCH = 64
STRAY_BYTES = 2  # this many invalid bytes are damage to a record, rather than a sign of another encoding

_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",  # before UTF-16, whose mark starts the same
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_NOT_TEXT = "Give a file of text."
_SIGNATURES: dict[bytes | tuple[bytes, ...], tuple[str, str]] = {
    b"PK\x03\x04": ("a zip archive or an Office file", "Unpack it, or if it is a workbook, name it .xlsx."),
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"7z\xbc\xaf"): ("an archive", "Unpack it first."),
    b"\xd0\xcf\x11\xe0": ("an old Office file", "Save it as .xlsx, .csv or .txt."),
    b"PAR1\x15": ("a Parquet file", "Rename it to end in .parquet."),
    b"%PDF-": ("a PDF file, not text", "Extract its text first."),
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF89a"): ("an image, not text", _NOT_TEXT),
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run git lfs pull."),
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@contextmanager
def open_text(file: DataFile) -> Iterator[tuple[TextIO, Callable[[], None]]]:
    """The text without its BOM and with every line ending as LF, and a function that reports how much has been read.

    In UTF-8 an invalid byte arrives as a lone surrogate for `find_flaw` to report, and so costs only its record.
    """
    encoding = _encoding_of(file)
    codec, errors = ("utf-8-sig", "surrogateescape") if encoding == "utf-8" else (encoding, "strict")
    with open_bytes(file) as (content, stored), io.TextIOWrapper(content, codec, errors) as text:
        size = max(os.fstat(stored.fileno()).st_size, 1)
        try:
            yield text, lambda: file.on_progress(stored.tell() / size)
        except UnicodeError as error:
            remedy = encoding_advice(getattr(error, "object", b"")) if encoding == file.encoding else "Save it again."
            reason = getattr(error, "reason", error)
            raise UserError(f"{file.name} is not valid {encoding} text ({reason}).", f"{remedy}") from None


def _encoding_of(file: DataFile) -> str:
    with open_bytes(file) as (content, _):
        head = content.read(SAMPLE_BYTES)
        if marked := next((encoding for marks, encoding in _MARKS.items() if head.startswith(marks)), None):
            return marked
        _refuse_other_content(file, head)
        named = "utf-8" if file.encoding in (None, "utf-8-sig") else str(file.encoding)
        if wide := unmarked_utf16(head):
            return wide
        if named.startswith(("utf-16", "utf-32")):
            return named
        if len(_CONTROL.findall(head)) > max(len(head) // 20, STRAY_BYTES):
            raise UserError(f"{file.name} is not text: it holds binary data.", f"{_NOT_TEXT}")
        sample = _beyond_ascii(head, content, exhaustive=named != "utf-8")
    valid, invalid = utf8_evidence(sample)
    if named == "utf-8" and invalid > max(valid, STRAY_BYTES):
        raise UserError(f"{file.name} is not UTF-8 text.", f"{encoding_advice(sample)}")
    if named != "utf-8" and valid > 10 * invalid:  # most legacy codecs would garble it without complaint
        say_once(f"{file.name} is UTF-8, and is read as that rather than as {named}.")
        return "utf-8"
    return named


def _beyond_ascii(block: bytes, content: BinaryIO, *, exhaustive: bool) -> bytes:
    """The first stretch of the file that can tell encodings apart."""
    searched = 1
    while block and block.isascii() and (exhaustive or searched < SAMPLES_TO_SEARCH):
        block, searched = content.read(SAMPLE_BYTES), searched + 1
    return block + content.read(SAMPLE_BYTES)


def _refuse_other_content(file: DataFile, head: bytes) -> None:
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        raise UserError(f"{file.name} is a tar archive.", "Unpack it first.")
    for signature, (content, remedy) in _SIGNATURES.items():
        if head.startswith(signature):
            raise UserError(f"{file.name} is {content}.", f"{remedy}")
