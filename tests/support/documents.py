"""Text in two languages, and files of it in the formats that people have, each written by another library."""

import io
import json
import random
import re
import textwrap
import zipfile
from functools import cache
from html import escape

import docx
import fpdf
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import glotta
from benchmarks.preparing.texts import records_in
from tests.support import tiny

_TEXTS = {"pt": "recipes/demo-text.jsonl", "en": "src/glotta/adapting/measuring/english.jsonl"}


@cache
def written(language="pt"):
    """Model-written paragraphs."""
    return [json.loads(line)["text"] for line in (tiny.REPOSITORY / _TEXTS[language]).read_text("utf-8").splitlines()]


def prose(seed, paragraphs=4, language="pt"):
    """The language's words in a random order, so that no two seeds share a phrase."""
    lots, words = random.Random(f"{language}{seed}"), re.findall(r"\w+", " ".join(written(language)).lower())

    def sentence():
        return " ".join(lots.choices(words, k=lots.randint(8, 20))).capitalize() + "."

    return "\n".join(" ".join(sentence() for _ in range(lots.randint(3, 6))) for _ in range(paragraphs))


class Prepared:
    def __init__(self, files, output, **options):
        self.result = glotta.prepare(files, output=output, **{"workers": 1} | options)
        self.summary, self.records = self.result.summary, records_in(output / "data")
        self.kept = {record["id"]: record["text"] for record in self.records}
        self.removed = {record["id"]: record for record in records_in(output / "removed")}
        self.reasons = {id: "{step}: {reason}".format(**record["metadata"]) for id, record in self.removed.items()}


def prepared(folder, texts, **options):
    """`texts` has each record's text by its id."""
    tiny.write_jsonl(folder / "in.jsonl", [{"id": id, "text": text} for id, text in texts.items()])
    return Prepared(folder / "in.jsonl", folder / "corpus", **options)


def page(paragraphs, head=""):
    body = "".join(f"<p>{textwrap.fill(escape(each), 70, break_on_hyphens=False)}</p>\n" for each in paragraphs)
    menu = '<ul class="menu"><li><a href="/">Início</a></li><li><a href="/c">Contactos</a></li></ul>'
    footer = '<div class="footer">Todos os direitos reservados</div><script>var visits = 1;</script>'
    return f"<html><head>{head}<title>Jornal</title></head><body>{menu}<h1>O título</h1>{body}{footer}</body></html>"


class _Book(fpdf.FPDF):
    def header(self):
        self.cell(
            0, 12, "Almanaque da Vila" if self.page_no() % 2 else "Leituras de inverno", new_y="NEXT", new_x="LEFT"
        )

    def footer(self):
        self.set_y(-15)
        self.cell(0, 10, f"- {self.page_no()} -", align="C")


def pdf(paragraphs, password=None):
    book = _Book(format=(148, 210))
    book.set_font("Courier", size=9)
    if password:
        book.set_encryption(owner_password=password, user_password=password)
    book.add_page()
    for paragraph in paragraphs:
        book.multi_cell(0, 6, paragraph, align="L", new_y="NEXT", new_x="LEFT")
    return bytes(book.output())


def scan():
    from PIL import Image

    Image.new("L", (200, 300), 200).save(file := io.BytesIO(), "PDF")
    return file.getvalue()


def word_file(paragraphs):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidencial"
    for paragraph in paragraphs:
        (written := document.add_paragraph()).add_run(paragraph[:1]).bold = True
        written.add_run(paragraph[1:])
    document.save(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def epub(chapters, **more):
    """Its files are stored, and listed, in the reverse of their reading order."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="text/part%20{n}.xhtml"/>' for n in reversed(numbers))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    chapter = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><title/></head><body><p>{}</p></body></html>'
    return zipped(
        {f"book/text/part {n}.xhtml": chapter.format(escape(chapters[n])) for n in reversed(numbers)}
        | {
            "META-INF/container.xml": '<container xmlns="urn:c"><rootfile full-path="book/a.opf"/></container>',
            "book/a.opf": f'<package xmlns="urn:p"><manifest>{items}</manifest><spine>{spine}</spine></package>',
        }
        | {f"META-INF/{name}.xml": content for name, content in more.items()}
    )


def warc(responses, *, gzip=True):
    """Each response is a status line, a content type and bytes. With no status it is a WET record."""
    writer = WARCWriter(file := io.BytesIO(), gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("crawl", {"software": "a test"}))
    for number, (status, kind, body) in enumerate(responses):
        http = status and StatusAndHeaders(status, [("Content-Type", kind)], protocol="HTTP/1.1")
        record = writer.create_warc_record(
            f"https://example.com/{number}",
            "response" if status else "conversion",
            io.BytesIO(body),
            len(body),
            warc_content_type="" if status else kind,
            http_headers=http,
        )
        writer.write_record(record)
    return file.getvalue()
