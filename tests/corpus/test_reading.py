import bz2
import gzip
import json
import re
import textwrap
from html import escape

import pytest

from glotta.corpus.cleaning.line_breaks import line_breaks
from glotta.corpus.cleaning.running_heads import running_heads
from glotta.corpus.document import Document
from glotta.corpus.reading import files
from glotta.corpus.reading.html import main_text, whole_text
from glotta.corpus.reading.wikitext import plain_text
from tests.support import tiny
from tests.support.documents import Prepared, epub, page, pdf, prose, scan, warc, word_file, written, zipped

PARAGRAPHS = written()[:3]
TEXT = "\n".join(PARAGRAPHS)


@pytest.fixture
def read(tmp_path):
    def run(contents, **options):
        (tmp_path / "in").mkdir()
        for name, content in contents.items():
            (tmp_path / "in" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Prepared(tmp_path / "in", tmp_path / "out", **options)

    return run


@pytest.mark.parametrize(
    "content",
    [
        page(PARAGRAPHS).encode(),
        page(PARAGRAPHS, '<meta charset="windows-1252">').encode("cp1252"),
        page(PARAGRAPHS, '<meta charset="windows-1252">').encode(),
        page(PARAGRAPHS).encode().replace(b"<title>", b"<title>\xa9"),
        page(PARAGRAPHS).replace("<h1>", "</body></html>\x0c<script></script>&#3;<h1>").encode(),
        page(PARAGRAPHS).encode("cp1252"),
        page(PARAGRAPHS).encode("utf-16"),
        gzip.compress(page(PARAGRAPHS).encode()),
    ],
    ids=["utf-8", "declared", "declared wrongly", "a stray byte", "sloppy", "undeclared", "utf-16", "packed"],
)
def test_a_web_page_gives_its_main_text_and_its_menus_are_in_removed(read, content):
    corpus = read({"a.HTM": content})
    assert corpus.kept == {"a.HTM": f"O título\n{TEXT}"}
    assert corpus.removed["a.HTM#menus"]["text"] == "Início\nContactos\nTodos os direitos reservados"


def test_a_page_is_decoded_as_a_browser_would_and_its_own_charset_comes_first(read):
    quoted, russian = f"“{PARAGRAPHS[0]}” — e mais…", "Сегодня утром в городе шёл сильный дождь, и мы остались дома."
    pages = {
        "a.html": f'<meta charset="iso-8859-1"><p>{quoted}'.encode("cp1252"),
        "b.html": f'<meta charset="koi8-r"><p>{russian}'.encode("koi8-r"),
        "c.html": f"<p>{russian[::-1]}".encode("cp1251"),
    }
    assert list(read(pages, encoding="cp1251").kept.values()) == [quoted, russian, russian[::-1]]


def test_words_in_inline_elements_and_paragraphs_in_a_layout_table_stay():
    menu, body = '<a href="/">Início</a> <a href="/c">Contactos</a>', "".join(f"<p>{each}</p>" for each in PARAGRAPHS)
    assert main_text(f"<table><tr><td>{menu}</td><td>{body}</td></tr></table>") == TEXT
    assert main_text(f"{body}<p>Em <time>3 de maio</time> choveu. 今天\n  下雨").endswith(
        "Em 3 de maio choveu. 今天下雨"
    )


def test_keeping_menus_gives_the_whole_page_but_no_script(read):
    kept = read({"a.html": page(PARAGRAPHS)}, keep="menus").kept["a.html"]
    assert kept == f"Início\nContactos\nO título\n{TEXT}\nTodos os direitos reservados"


@pytest.mark.parametrize("extract", [main_text, whole_text])
@pytest.mark.parametrize(
    "markup",
    ["<p>{}</p><p>{}</p><p>{}</p>", "<body>{}<br>{}<br>{}", '<div><h2><a id="x"></a>{}</h2></div><p>{}<p>\x08{}'],
)
def test_fragments_loose_text_and_headings_are_kept(extract, markup):
    assert extract(markup.format(*PARAGRAPHS)) == TEXT


def test_a_pdf_loses_its_heads_and_page_numbers_and_its_lines_are_joined(read):
    corpus = read({"a.pdf": pdf(written())})
    text = corpus.kept["a.pdf"]
    assert text.split() == " ".join(written()).split()
    assert all(line.endswith((".", "?", "!")) for line in text.split("\n"))
    assert sum(paragraph in text.split("\n") for paragraph in written()) > 20
    assert set(re.sub(r"\d+", "N", corpus.removed["a.pdf#running-heads"]["text"]).split("\n")) == {
        "Almanaque da Vila",
        "Leituras de inverno",
        "- N -",
    }


def test_a_pdfs_narrow_column_is_joined_and_its_verse_and_headings_stay():
    def cleaned(step, text):
        change = step(Document(text, "", format="pdf"))
        return change.text if change else text

    wide, narrow = [textwrap.fill(each, 90) for each in written()[:8]], textwrap.fill(written()[9], 35)
    assert cleaned(line_breaks, "\n".join([*wide, narrow])).count("\n") < 12
    verse = "\n".join(line.capitalize() for line in textwrap.wrap(TEXT, 40))
    assert cleaned(line_breaks, verse) == verse
    law = [f"Artigo {number}.º\n{text}" for number, text in zip((1, 3, 6), PARAGRAPHS, strict=True)]
    assert cleaned(running_heads, "\n\f\n".join(law)) == "\n".join(law)


def test_a_word_file_and_a_book_give_their_paragraphs_in_reading_order(read):
    corpus = read({"a.docx": word_file(PARAGRAPHS), "b.epub": epub(written()[3:6])})
    assert corpus.kept == {"a.docx": TEXT, "b.epub": "\n\n".join(written()[3:6])}


SRT = """1
00:00:01,000 --> 00:00:02,000
<i>A feira da nossa cidade</i>
acontece todos

2
00:00:02,100 --> 00:00:04,000
{\\an8}os sábados.

3
00:00:04,100 --> 00:00:05,000
- Vens comigo?
- Vou & volto
"""
VTT = """WEBVTT
Kind: captions

abertura
00:01.000 --> 00:02.000 align:start
<v Narrador>A feira<00:00:01.200><c> da nossa</c> cidade
acontece todos

NOTE a rever

00:02.100 --> 00:04.000
acontece todos
os sábados.

fim
00:04.100 --> 00:05.000
- Vens comigo?
- Vou &amp; volto
"""


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.srt", SRT.encode(), None),
        ("a.srt", SRT.replace("\n", "\r\n").encode("cp1252"), "cp1252"),
        ("a.vtt", VTT, None),
    ],
    ids=["srt", "srt from Windows", "vtt"],
)
def test_subtitles_give_whole_sentences(read, name, content, encoding):
    said = "A feira da nossa cidade acontece todos os sábados.\n- Vens comigo?\n- Vou & volto"
    assert read({name: content}, encoding=encoding).kept == {name: said}


def test_a_crawl_gives_its_pages_and_lists_the_other_responses(read):
    responses = [
        ("200 OK", "text/html; charset=cp1252", page(PARAGRAPHS).encode("cp1252")),
        ("404 Not Found", "text/html", b"<p>Nada</p>"),
        ("200 OK", "image/png", b"\x89PNG"),
    ]
    cut_short = warc([(None, "text/plain", prose(seed).encode()) for seed in (2, 3)], gzip=False)[:-300]
    wet = warc([(None, "text/plain", prose(1).encode())])
    corpus = read({"a.warc.gz": warc(responses), "b.warc.wet.gz": wet, "c.wet": cut_short})
    assert list(corpus.kept.values()) == [f"O título\n{TEXT}", prose(1), prose(2)]
    assert corpus.records[0]["metadata"]["url"] == "https://example.com/0"
    assert [reason for reason in corpus.reasons.values() if reason.startswith("unreadable")] == [
        "unreadable: the server answered 404 Not Found",
        "unreadable: it is image/png, and no web page",
        "unreadable: the archive is cut short",
    ]


ARTICLE = """{{Info/Rio
| nome = Tejo }}
[[Ficheiro:Tejo.jpg|miniatura|O [[rio]] em Lisboa]]
O '''Tejo''' ({{IPA|som=x}}) é o [[rio]] mais extenso da [[Península Ibérica|península]].<ref>Atlas, p. 3</ref>
== Curso ==
* Nasce em Espanha e desagua no [https://example.com oceano].<!-- rever -->
{| class="wikitable"
| 1007 || km
|}
[[Categoria:Rios|Tejo]] [[en:Tagus]]
"""


def test_a_wiki_dump_gives_the_prose_of_its_articles(read):
    def entry(title, namespace, *texts, more=""):
        revisions = "".join(f"<revision><text>{escape(text)}</text></revision>" for text in texts)
        return f"<page><title>{title}</title><ns>{namespace}</ns>{more}{revisions}</page>"

    pages = entry("Tejo", 0, "antigo", ARTICLE) + entry("Tajo", 0, "#REDIRECT", more='<redirect title="Tejo"/>')
    dump = f'<mediawiki xmlns="urn:export"><siteinfo/>{pages}{entry("Discussão:Tejo", 1, TEXT)}</mediawiki>'
    corpus = read({(name := "ptwiki.xml-p1p9.bz2"): bz2.compress(dump.encode())})
    plain = "O Tejo é o rio mais extenso da península.\nCurso\nNasce em Espanha e desagua no oceano."
    assert (corpus.kept, corpus.records[0]["metadata"]["title"]) == ({f"{name}:1": plain}, "Tejo")
    assert list(corpus.reasons.values()) == ["non-articles: a redirect to Tejo", "non-articles: a page in namespace 1"]


@pytest.mark.parametrize(
    ("wikitext", "plain"),
    [
        ("L''''eau''' de l'''Iliade''", "L’eau de l’Iliade"),
        ("um<br />dois", "um\ndois"),
        ("Mede {{conv|5|km}} ({{lang|es|Tajo}}).{{sfn|Atlas|2000}}", "Mede 5 km (Tajo)."),
        ("-{zh-hans:计算机; zh-hant:電腦}-是机器", "计算机是机器"),
        ("{{Tabela}}\n|-\n| 1 || 2\n|}\nFim.[[Categoria:Rios]] <!-- x -->", "Fim."),
        ("Ver [[Guerra: A Volta]]", "Ver Guerra: A Volta"),
    ],
)
def test_wikitext_gives_whole_words(wikitext, plain):
    assert plain_text(wikitext) == plain


def test_a_record_keeps_its_id_and_its_other_keys(read):
    rows = [
        {"id": 7, "text": prose(1), "url": "u", "score": float("nan"), "metadata": {"year": 1899}},
        tiny.chat(*PARAGRAPHS[:2]),
        {"text": 5},
    ]
    corpus = read({"a.jsonl": "\n".join(map(json.dumps, rows)), "b.csv": f"ID;Text\nx;{prose(2, 1)}"})
    assert corpus.kept == {7: prose(1), "a.jsonl:2": "\n\n".join(PARAGRAPHS[:2]), "x": prose(2, 1)}
    assert corpus.records[0]["metadata"] == {"file": "a.jsonl", "url": "u", "year": 1899}
    assert list(corpus.reasons) == ["a.jsonl:3"]


def test_columns_name_the_text_of_a_table_and_leave_plain_text_alone(read):
    corpus = read({"a.jsonl": json.dumps({"corpo": prose(1)}), "b.txt": prose(2)}, columns="text=corpo")
    assert list(corpus.kept.values()) == [prose(1), prose(2)]


def test_a_long_text_is_cut_between_paragraphs_into_parts(read, monkeypatch):
    monkeypatch.setattr(files, "MOST_CHARACTERS", 4000)
    kept = read({"a.txt": prose(1, 30)}).kept
    assert list(kept)[:2] == ["a.txt#1", "a.txt#2"]
    assert "".join(kept.values()) == prose(1, 30)


def test_each_bad_file_is_listed_with_its_cause_and_the_rest_goes_on(read, capsys):
    drm = '<e xmlns="urn:e"><CipherReference URI="book/text/part%200.xhtml"/></e>'
    bad = {
        "scan.pdf": (scan(), "no text layer"),
        "locked.pdf": (pdf(PARAGRAPHS, password="x"), "encrypted"),
        "cut.pdf": (pdf(PARAGRAPHS)[:300], "damaged"),
        "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted"),
        "cut.docx": (word_file(PARAGRAPHS)[:999], "damaged"),
        "bomb.docx": (zipped({"word/document.xml": bytes(51_000_000)}), "limit of 50 MB"),
        "bomb.html.gz": (gzip.compress(bytes(21_000_000), 1), "limit of 20 MB"),
        "picture.html": (b"\x89PNG" + bytes(range(256)), "binary"),
        "comment.html": ("<!-- saved", ""),
        "locked.epub": (epub(PARAGRAPHS, encryption=drm), "DRM"),
        "prose.srt": (TEXT, "no subtitles"),
        "windows.srt": (SRT.encode("cp1252"), "--encoding"),
        "windows.txt": (TEXT.encode("cp1252"), "--encoding cp125"),
        "sitemap.xml": ("<urlset/>", "no MediaWiki dump"),
        "prose.warc": (TEXT, "damaged"),
        "cut.txt.gz": (gzip.compress(TEXT.encode())[:200], "cut short"),
        "other.jsonl": (json.dumps({"corpo": TEXT}), "--columns text=corpo"),
        "empty.txt": ("", "no text"),
        "empty.html": ("", "no text"),
        "cover.png": (b"\x89PNG", "type of file"),
        "README.md": (TEXT, "describes the data"),
    }
    corpus = read({"good.txt": TEXT} | {name: content for name, (content, _) in bad.items()})
    assert corpus.kept == {"good.txt": TEXT}
    assert {name: corpus.reasons[name] for name, (_, cause) in bad.items() if cause not in corpus.reasons[name]} == {}
    assert "bomb.docx: it is larger than" in capsys.readouterr().err
