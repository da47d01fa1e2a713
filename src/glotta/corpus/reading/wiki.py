"""Reads MediaWiki's XML dumps."""

from collections.abc import Iterator

from lxml import etree

from glotta.corpus.reading.files import Found, Unreadable
from glotta.records import DataFile, open_bytes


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
