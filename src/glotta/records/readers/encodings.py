"""Chooses a file's encoding: a form of Unicode, or the one that its source names.

A legacy encoding is only ever suggested, since a wrong guess would garble the text.
"""

import codecs
import re
import unicodedata
from typing import BinaryIO

from glotta.console import say_once
from glotta.errors import UserError
from glotta.records.errors import SourceError
from glotta.records.strings import quoted

SAMPLE_BYTES = 1 << 16
SAMPLES_TO_SEARCH = 64
STRAY_BYTES = 2  # this many invalid bytes are damage to a record, rather than a sign of another encoding

_BOMS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",  # before UTF-16, whose mark starts the same
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_NOT_TEXT = {
    rb"PK\x03\x04": ("a zip archive or an Office file", "Unpack it, or if it is a workbook, name it .xlsx."),
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh91AY|7z\xbc\xaf": ("an archive", "Unpack it first."),
    rb"(?s).{256}\x00ustar": ("a tar archive", "Unpack it first."),
    rb"\xd0\xcf\x11\xe0": ("an old Office file", "Save it as .xlsx, .csv or .txt."),
    rb"PAR1\x15": ("a Parquet file", "Rename it to end in .parquet."),
    rb"%PDF-": ("a PDF file, not text", "Extract its text first."),
    rb"\x89PNG|\xff\xd8\xff|GIF89a": ("an image, not text", "Give a file of text."),
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "Run git lfs pull."),
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# The commonest come first, and are suggested first.
_SUGGESTED = (
    "cp1252 cp1251 cp1250 gb18030 cp932 cp949 big5 euc_jp koi8_r cp866 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 cp874 "
    "utf_16_le utf_16_be"
)
_MOST_SUGGESTIONS = 4


def choose_encoding(content: BinaryIO, name: str, named: str | None) -> str:
    """Returns the encoding in which to read `content`, judged by its start. Evident Unicode overrules `named`."""
    head = content.read(SAMPLE_BYTES)
    if marked := next((encoding for boms, encoding in _BOMS.items() if head.startswith(boms)), None):
        return marked
    for signature, (what, remedy) in _NOT_TEXT.items():
        if re.match(signature, head):
            raise UserError(f"{name} is {what}.", remedy)
    if wide := _utf16_without_bom(head):
        return wide
    encoding = "utf-8" if named is None or named == "utf-8-sig" else named
    if encoding.startswith(("utf-16", "utf-32")):
        return encoding
    if len(_CONTROL.findall(head)) > max(len(head) // 20, STRAY_BYTES):
        raise UserError(f"{name} is not text: it holds binary data.", "Give a file of text.")
    sample = _first_beyond_ascii(head, content, exhaustive=encoding != "utf-8")
    valid, invalid = count_utf8(sample)
    if encoding == "utf-8" and invalid > max(valid, STRAY_BYTES):
        raise wrong_encoding(f"{name} is not UTF-8 text.", sample)
    if encoding != "utf-8" and valid > 10 * invalid:  # most legacy codecs would garble it without complaint
        say_once(f"{name} is UTF-8, and is read as that rather than as {encoding}.")
        return "utf-8"
    return encoding


def count_utf8(sample: bytes) -> tuple[int, int]:
    """Returns how many characters beyond ASCII are valid UTF-8, and how many bytes are not."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    invalid = len(re.findall("[\udc80-\udcff]", text))
    return len(text) - len(text.encode("ascii", "ignore")) - invalid, invalid


def wrong_encoding(problem: str, sample: bytes) -> SourceError:
    """Returns an error that shows how `sample` reads in its likeliest encodings, for the user to choose one."""
    from charset_normalizer import from_bytes

    # The excerpt starts at the first word beyond ASCII and ends between words, so that no character is cut in half.
    start = max(found.start() - 10, 0) if (found := re.search(rb"[\x80-\xff]", sample)) else 0
    excerpt = sample[start:] if len(sample) - start < 2000 else re.sub(rb"[@-\xff]+$", b"", sample[start:][:2000])
    known, readings = _SUGGESTED.split(), {}
    for match in list(from_bytes(excerpt, cp_isolation=known, preemptive_behaviour=False))[:_MOST_SUGGESTIONS]:
        readings[min(map(known.index, match.could_be_from_charset))] = quoted(" ".join(str(match)[:50].split()))
    lines = [f"  encoding: {codecs.lookup(known[index]).name}  {text}" for index, text in sorted(readings.items())]
    remedy = "Save it as UTF-8, or name its encoding with the source's encoding key."
    if lines:
        remedy = "\n".join([f"{remedy} Take the one that reads right:", *lines])
    return SourceError(problem, remedy, key="encoding")


def _first_beyond_ascii(block: bytes, content: BinaryIO, *, exhaustive: bool) -> bytes:
    """Returns the first stretch of the file that can tell encodings apart."""
    searched = 1
    while block and block.isascii() and (exhaustive or searched < SAMPLES_TO_SEARCH):
        block, searched = content.read(SAMPLE_BYTES), searched + 1
    return block + content.read(SAMPLE_BYTES)


def _utf16_without_bom(head: bytes) -> str | None:
    """Returns the byte order in which `head` is printable UTF-16 with spaces or other ASCII in it, if there is one.

    charset-normalizer will not do here: it refuses some Chinese, and takes short UTF-8 with a stray NUL for UTF-16.
    """
    if b"\0" not in head or (head.count(0) < len(head) / 50 and not count_utf8(head)[1]):
        return None
    fits = []
    for encoding in ("utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        unprintable = sum(unicodedata.category(character) in ("Cc", "Cn", "Co") for character in "".join(text.split()))
        spaces, plain = text.count(" ") + text.count("\n"), len(text.encode("ascii", "ignore"))
        if unprintable <= len(text) / 100 and (spaces or plain > len(text) / 2):
            fits.append((plain, encoding))
    return max(fits)[1] if fits else None
