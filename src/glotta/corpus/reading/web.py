"""Reads web pages: as files, and in WARC and WET archives."""

from collections.abc import Iterator
from email.message import EmailMessage
from typing import Any

from bs4 import UnicodeDammit
from warcio.archiveiterator import WARCIterator

from glotta.corpus.reading.files import MOST_PAGE_BYTES, Found, Unreadable, too_large, whole
from glotta.records import DataFile, open_bytes

_FORMATS = {"text/html": "html", "application/xhtml+xml": "html", "text/plain": "text"}
_WITH_CONTENT = ("response", "resource", "conversion")  # the others describe the crawl


def read_html(file: DataFile) -> Iterator[Found]:
    if "\0" in (page := decoded(whole(file, MOST_PAGE_BYTES), file.encoding))[:1000]:
        raise Unreadable("it holds binary data, and is no web page")
    yield Found(page, "html")


def read_warc(file: DataFile) -> Iterator[Found]:
    with open_bytes(file) as (content, _):
        records = (record for record in WARCIterator(content) if record.rec_type in _WITH_CONTENT)
        for number, record in enumerate(records, start=1):
            text, format, failure = _content_of(record)
            about = {"url": record.rec_headers["WARC-Target-URI"], "date": record.rec_headers["WARC-Date"]}
            yield Found(text, format, number, record.rec_headers["WARC-Record-ID"], about, failure)


def decoded(page: bytes, encoding: str | None = None) -> str:
    """A page that is valid UTF-8 is read as that, whatever it declares: tools convert pages and leave the tag."""
    return UnicodeDammit(page, user_encodings=["utf-8", encoding or "utf-8"], is_html=True).unicode_markup or ""


def _content_of(record: Any) -> tuple[str, str, str | None]:
    """The text, its format, and why there is none."""
    http, header = record.http_headers, EmailMessage()
    header["Content-Type"] = (http["Content-Type"] if http else record.content_type) or "text/html"
    if http and http.get_statuscode() != "200":
        return "", "", f"the server answered {http.statusline}"
    if header.get_content_type() not in _FORMATS:
        return "", "", f"it is {header.get_content_type()}, and no web page"
    if len(page := record.content_stream().read(MOST_PAGE_BYTES + 1)) > MOST_PAGE_BYTES:
        return "", "", too_large(MOST_PAGE_BYTES)
    record.raw_stream.read()
    if record.raw_stream.limit:
        return "", "", "the archive is cut short"
    return decoded(page, header.get_content_charset()), _FORMATS[header.get_content_type()], None
