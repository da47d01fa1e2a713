"""Reads MediaWiki's XML dumps, and turns wikitext into plain text."""

import re
from collections.abc import Iterator

import mwparserfromhell
from lxml import etree

from glotta.corpus.reading.files import Found, Unreadable
from glotta.records import DataFile, open_bytes

_NOT_PROSE = {"ref", "references", "table", "gallery", "imagemap", "timeline", "mapframe", "templatedata"}
_MEDIA = re.compile(r"(?i):.*\.(png|jpe?g|gif|svg|webp|tiff?|ogg|og[av]|webm|wav|mp3|flac|pdf|djvu)\s*$")
_CATEGORIES = re.compile(r"(?m)^(?:[ \t]*\[\[[^\[\]|:\n]+:[^\[\]\n]*\]\])+[ \t]*$")  # and links to other languages
_LEFT_BY_MARKUP = re.compile(r"'{2,}|__\w+__| ?[(（][ ,;，；]*[)）]")


def read_wiki(file: DataFile) -> Iterator[Found]:
    with open_bytes(file) as (content, _):
        events = etree.iterparse(content, events=("start", "end"), resolve_entities=False)
        if etree.QName(root := next(events)[1]).localname != "mediawiki":
            raise Unreadable("it is XML, but no MediaWiki dump")
        number, text = 0, ""
        for element in (element for event, element in events if event == "end"):
            if (tag := element.tag.rpartition("}")[2]) == "revision":  # the last is the newest
                text = element.findtext("{*}text") or ""
                element.clear()
            elif tag == "page":
                number += 1
                yield Found(text, "wikitext", number, metadata=_about(element))
                text = ""
                root.remove(element)


def _about(page: etree._Element) -> dict[str, object]:
    about: dict[str, object] = {"title": page.findtext("{*}title"), "namespace": int(page.findtext("{*}ns") or 0)}
    return about if (redirect := page.find("{*}redirect")) is None else about | {"redirect": redirect.get("title", "")}


def plain_text(wikitext: str) -> str:
    # Bold and italics are often left open, which would hide all that follows from the parser.
    code = mwparserfromhell.parse(_CATEGORIES.sub("", wikitext), skip_style_tags=True)
    for tag in code.filter_tags():
        if str(tag.tag).strip().lower() in _NOT_PROSE:
            tag.contents = ""
    for link in code.filter_wikilinks():
        if _MEDIA.search(str(link.title)):
            link.text = ""
    lines = _LEFT_BY_MARKUP.sub("", code.strip_code()).split("\n")
    return "\n".join(" ".join(line.split()) for line in lines if any(map(str.isalnum, line)))
