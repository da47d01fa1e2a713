"""From markup to plain text, and from text that was decoded wrongly to what was meant."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache

import regex
from datatrove.pipeline.formatters import FTFYFormatter

from glotta.corpus.document import Change, Document, removal
from glotta.corpus.reading.html import main_text, whole_text
from glotta.corpus.reading.wikitext import plain_text
from glotta.errors import first_line

_PRESENTATION_FORMS = regex.compile(r"[\ufb1d-\ufdef\ufe70-\ufefc]+")  # Arabic and Hebrew letters as they are shaped
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\W\p{Han}]+")


def non_articles(document: Document) -> Change | None:
    if document.format != "wikitext":
        return None
    if "redirect" in document.metadata:
        return removal(document, f"a redirect to {document.metadata['redirect']}")
    return removal(document, f"a page in namespace {space}") if (space := document.metadata["namespace"]) else None


def menus(document: Document) -> Change | None:
    if document.format != "html":
        return None
    try:
        main, whole = main_text(document.text), whole_text(document.text)
    except Exception as error:  # one odd page in a crawl must not end the job
        return removal(document, f"it cannot be parsed: {first_line(error)}")
    if not main:
        return Change("", whole, "the page has no main text")
    return Change(main, "\n".join(_lines_lost(whole, main)), "not in the page's main text")


def _lines_lost(whole: str, main: str) -> Iterator[str]:
    """Compares words, since the two texts lay out lists and tables differently."""
    lost = Counter(_WORD.findall(whole)) - Counter(_WORD.findall(main))
    for line in whole.split("\n"):
        if (words := Counter(_WORD.findall(line))) and all(lost[word] >= count for word, count in words.items()):
            lost.subtract(words)
            yield line


def markup(document: Document, formats: tuple[str, ...]) -> Change | None:
    if document.format not in formats:
        return None
    try:
        text = (whole_text if document.format == "html" else plain_text)(document.text)
    except Exception as error:
        return removal(document, f"it cannot be parsed: {first_line(error)}")
    return Change(text) if text else removal(document, "it has nothing but markup")


def mojibake(document: Document) -> Change:
    text = _PRESENTATION_FORMS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), _repairer().format(document.text))
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    return Change(text) if text.strip() else removal(document, "it has nothing but control characters")


@cache
def _repairer() -> FTFYFormatter:
    return FTFYFormatter(fix_latin_ligatures=True, fix_line_breaks=True, normalization="NFC")
