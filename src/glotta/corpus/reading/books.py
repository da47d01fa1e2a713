"""Reads PDF, DOCX and EPUB files. Each is one document."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import unquote
from zipfile import ZipFile

import mammoth
import pypdfium2
from lxml import etree

from glotta.corpus.reading.files import MOST_BOOK_BYTES, MOST_MARKUP_BYTES, Found, Unreadable, too_large, whole
from glotta.corpus.reading.html import whole_text
from glotta.corpus.reading.web import decoded
from glotta.records import DataFile

PAGE_BREAK = "\n\f\n"

_LEAST_CHARACTERS_A_PAGE = 20  # a scan may have a stamp or a page number as text
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # a document with a password is wrapped in this too
_NOTE_MARKS = "//a[starts-with(@href, '#footnote-') or starts-with(@href, '#endnote-')]"


def read_pdf(file: DataFile) -> Iterator[Found]:
    try:
        pdf = pypdfium2.PdfDocument(whole(file, MOST_BOOK_BYTES))
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Unreadable("it is encrypted; save it without its password") from None
        raise
    with closing(pdf):
        pages, scans = zip(*map(_page_text, pdf), strict=True)
    if all(scans) or not any(map(str.strip, pages)):
        raise Unreadable("it has no text layer, as if it were scanned; run OCR on it first")
    yield Found(PAGE_BREAK.join(pages), "pdf")
    if sum(scans) > len(pages) / 10:
        yield Found(failure=f"{sum(scans):,} of its {len(pages):,} pages have no text layer, as if scanned")


def _page_text(page: pypdfium2.PdfPage) -> tuple[str, bool]:
    """The page's text, and whether it is no more than a picture."""
    with closing(page), closing(page.get_textpage()) as layer:
        text = re.sub("[\x02\ufffe]", "-\n", layer.get_text_range().replace("\r\n", "\n"))  # a hyphen at a line's end
        pictures = page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        return text, len(text.strip()) < _LEAST_CHARACTERS_A_PAGE and next(pictures, None) is not None


def read_docx(file: DataFile) -> Iterator[Found]:
    if (data := whole(file, MOST_BOOK_BYTES)).startswith(_OLD_OFFICE):
        raise Unreadable("it is encrypted, or in Word's old format; save it as .docx without a password")
    _archive(data)
    page = mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda _: []).value
    yield Found(whole_text(page, without=_NOTE_MARKS), "book")


def read_epub(file: DataFile) -> Iterator[Found]:
    archive = _archive(whole(file, MOST_BOOK_BYTES))
    package_name = _xml(archive, "META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    package = _xml(archive, package_name)
    names = {
        item.get("id"): posixpath.normpath(posixpath.join(posixpath.dirname(package_name), unquote(item.get("href"))))
        for item in package.iterfind("{*}manifest/{*}item")
    }
    chapters = list(dict.fromkeys(names[item.get("idref")] for item in package.iterfind("{*}spine/{*}itemref")))
    if "META-INF/encryption.xml" in archive.namelist():  # which may list only fonts
        locked = _xml(archive, "META-INF/encryption.xml").iterfind(".//{*}CipherReference")
        if any(unquote(each.get("URI", "")) in chapters for each in locked):
            raise Unreadable("it is encrypted with DRM")
    if sum(archive.getinfo(name).file_size for name in chapters) > MOST_MARKUP_BYTES:
        raise Unreadable(too_large(MOST_MARKUP_BYTES))
    texts = (whole_text(_closed(decoded(archive.read(name))), without="//nav") for name in chapters)
    yield Found("\n\n".join(filter(None, texts)), "book")


def _closed(xhtml: str) -> str:
    """To an HTML parser, an empty <title/> or <script/> holds the rest of the page."""
    return re.sub(r"<(title|script|style)\b[^<>]*/>", "", xhtml)


def _archive(data: bytes) -> ZipFile:
    """Checks the sizes that the archive declares, beyond which `zipfile` unpacks nothing."""
    archive = ZipFile(io.BytesIO(data))
    markup = [entry for entry in archive.infolist() if entry.filename.lower().endswith(("ml", ".opf", ".rels"))]
    for entries, limit in ((markup, MOST_MARKUP_BYTES), (archive.infolist(), MOST_BOOK_BYTES)):
        if sum(entry.file_size for entry in entries) > limit:
            raise Unreadable(too_large(limit))
    return archive


def _xml(archive: ZipFile, name: str) -> etree._Element:
    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))
