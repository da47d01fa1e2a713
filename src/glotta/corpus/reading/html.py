"""The text of an HTML page: all of it, or its main part."""

import re
import warnings
from itertools import pairwise

import lxml.etree
import lxml.html

from glotta.corpus.line_ends import joint_of

with warnings.catch_warnings(action="ignore"):  # of a proxy that its downloader could not use
    import trafilatura

_BLOCKS = (
    "address article aside blockquote br caption dd div dl dt figcaption footer form h1 h2 h3 h4 h5 h6 header hr li "
    "main nav ol option p pre section table td th tr ul"
)
_UNSEEN = "//title | //script | //style | //template | //noscript | //svg | //rt | //rp | //annotation"
_AROUND_THE_TEXT = "//nav | //body/header | //body/footer | //*[@role='navigation' or @role='banner']"
_WITHIN_A_SENTENCE = "//a[not(@href)] | //p//time | //li//time | //p//label | //math"
_LAYOUT_TABLES = "//table[.//td[count(.//p | .//br) > 1 or .//table]]"
_HEADINGS = "//h1 | //h2 | //h3 | //h4 | //h5 | //h6"


def whole_text(page: str, without: str | None = None) -> str:
    """A line for each block. `without` is an XPath of elements to leave out."""
    tree = _parsed(page, without)
    for block in tree.iter(*_BLOCKS.split()):
        block.text, block.tail = f"\n{block.text or ''}", f"\n{block.tail or ''}"
    return _tidied(tree.text_content())


def main_text(page: str) -> str:
    tree = _parsed(page, _AROUND_THE_TEXT)
    # Outside an article that it recognizes, trafilatura keeps paragraphs, but no headings and no loose text.
    # It also drops some inline elements with their words, and puts a table's row on one line.
    for inline in tree.xpath(_WITHIN_A_SENTENCE):
        inline.drop_tag()
    for table in tree.xpath(_LAYOUT_TABLES):
        for part in (table, *table.xpath("tr | tr/* | */tr | */tr/* | tbody")):
            part.tag = "div"
    for heading in tree.xpath(_HEADINGS):
        heading.tag = "p"
    for body in tree.xpath("body[text()[normalize-space()]]"):
        body.tag = "div"
        lxml.etree.SubElement(tree, "body").append(body)
    options = trafilatura.settings.Extractor(comments=False, recall=True)
    options.min_extracted_size = 1  # below this, it would give the whole page, menus and all
    return _tidied(trafilatura.extract(tree, options=options) or "")


def _parsed(page: str, without: str | None) -> lxml.html.HtmlElement:
    """The page with its white space collapsed, as a browser shows it."""
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    unended = re.sub(r"(?i)</(html|body)\s*>", "", page)  # lxml would stop there
    tree = lxml.html.document_fromstring(f"{unended}<p>".encode(errors="replace"), parser)
    verbatim = {inner for block in tree.iter("pre") for inner in block.iter()}
    for element in tree.iter():
        element.text = _printable(element.text, is_verbatim=element in verbatim)
        element.tail = _printable(element.tail, is_verbatim=element.getparent() in verbatim)
    for element in tree.xpath(f"{_UNSEEN} | {without}" if without else _UNSEEN):
        if element is not tree:
            element.drop_tree()
    return tree


def _printable(text: str | None, *, is_verbatim: bool) -> str | None:
    """lxml reads control characters, but takes none back."""
    if not text or is_verbatim:
        return text and re.sub(r"[\0-\b\v-\x1f\ufffe\uffff]+", " ", text)
    lines = [line for each in re.sub(r"[\0-\t\v- \ufffe\uffff]+", " ", text).split("\n") if (line := each.strip(" "))]
    joined = "".join(joint_of(line, after) + after for line, after in pairwise(lines))
    first, last = (" " if end <= " " else "" for end in (text[0], text[-1]))
    return f"{first}{lines[0]}{joined}{last}" if lines else " "


def _tidied(text: str) -> str:
    return "\n".join(re.sub(r"^ (?! )", "", line.rstrip()) for line in text.split("\n") if line.strip())
