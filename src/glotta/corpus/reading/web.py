"""Reads web pages: as files, and in WARC and WET archives."""

import re
from collections.abc import Iterator
from typing import Any

from w3lib.encoding import html_body_declared_encoding, html_to_unicode, http_content_type_encoding
from warcio.archiveiterator import WARCIterator

from glotta.corpus.reading.files import MOST_PAGE_BYTES, Found, Unreadable, too_large, whole
from glotta.records import DataFile, count_utf8, open_bytes

_FORMATS = {"text/html": "html", "application/xhtml+xml": "html", "text/plain": "text"}
_WITH_CONTENT = ("response", "resource", "conversion")  # the others describe the crawl


def read_html(file: DataFile) -> Iterator[Found]:
    yield Found(decoded(whole(file, MOST_PAGE_BYTES), file.encoding), "html")


def read_warc(file: DataFile) -> Iterator[Found]:
    with open_bytes(file) as (content, _):
        records = (record for record in WARCIterator(content) if record.rec_type in _WITH_CONTENT)
        for number, record in enumerate(records, start=1):
            id, url, date = (record.rec_headers[f"WARC-{name}"] for name in ("Record-ID", "Target-URI", "Date"))
            try:
                found = Found(*_content_of(record, file.encoding), number, id, {"url": url, "date": date})
            except Unreadable as error:
                found = Found("", "text", number, id, {"url": url}, failure=str(error))
            yield found


def decoded(page: bytes, encoding: str | None = None, content_type: str | None = None) -> str:
    """As a browser would, except that evident UTF-8 is read as that: tools convert a page, and leave its tag."""
    valid, invalid = count_utf8(page)
    if valid > invalid:
        content_type = "text/html; charset=utf-8"
    elif encoding and not (http_content_type_encoding(content_type) or html_body_declared_encoding(page)):
        content_type = f"text/html; charset={encoding}"
    if "\0" in (text := html_to_unicode(content_type, page)[1])[:1000]:
        raise Unreadable("it holds binary data, and is no web page")
    return text


def _content_of(record: Any, encoding: str | None) -> tuple[str, str]:
    """The text and its format."""
    if (http := record.http_headers) and http.get_statuscode() != "200":
        raise Unreadable(f"the server answered {http.statusline}")
    content_type = (http["Content-Type"] if http else record.content_type) or "text/html"
    if (kind := re.split(r"[;,\s]", content_type.strip().lower())[0]) not in _FORMATS:
        raise Unreadable(f"it is {kind}, and no web page")
    if len(page := record.content_stream().read(MOST_PAGE_BYTES + 1)) > MOST_PAGE_BYTES:
        raise Unreadable(too_large(MOST_PAGE_BYTES))
    record.raw_stream.read()
    if record.raw_stream.limit:
        raise Unreadable("the archive is cut short")
    return decoded(page, encoding, content_type), _FORMATS[kind]
