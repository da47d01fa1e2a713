"""Drops what belongs to a printed page and not to its text. Pages are parted by form feeds."""

import re
from collections import defaultdict
from itertools import pairwise

from glotta.corpus.document import Change, Document

_LINES_AT_AN_EDGE = 3
_PAGES_APART = 2  # left and right pages have different heads
_MOST_CHARACTERS = 120
_CAPITALS = 20  # a head in capitals may start with its chapter, and go on with a section that changes
_NUMBER = re.compile(r"\d+|\b(?=[clxvi])c{0,3}(?:xc|xl|l?x{0,3})(?:ix|iv|v?i{0,3})\b")
_PAGE_NUMBER = re.compile(r"[-–—\[( ]*#(?: ?/ ?#)?[-–—\]) ]*")
_DOT_LEADER = re.compile(r"(?:\. ?){6}\s*[\divxlc]{1,5}\s*$")


def running_heads(document: Document) -> Change | None:
    if "\f" not in document.text and document.format != "pdf":
        return None
    pages = [page.strip("\n").split("\n") for page in document.text.split("\f")]
    dropped: list[str] = []
    for _ in range(_LINES_AT_AN_EDGE):
        for edge in (0, -1):
            dropped += [pages[number].pop(edge) for number in _pages_with_a_head(pages, edge)]
            pages = ["\n".join(page).strip("\n").split("\n") for page in pages]
    left: list[str] = []
    for line in (line for page in pages if any(page) for line in page):
        (dropped if _DOT_LEADER.search(line) else left).append(line)
    return Change("\n".join(left).strip(), "\n".join(dropped), "a running head, a page number or a line of contents")


def _pages_with_a_head(pages: list[list[str]], edge: int) -> list[int]:
    """Those whose line at this edge is a page number or, numbers aside, stands there on a page nearby too."""
    places = defaultdict(list)
    for number, page in enumerate(pages):
        if 0 < len(line := " ".join(page[edge].split())) <= _MOST_CHARACTERS:
            places[line[:_CAPITALS] if line.isupper() else _NUMBER.sub("#", line)].append(number)
    found: set[int] = set()
    for line, numbers in places.items():
        if _PAGE_NUMBER.fullmatch(line):
            found.update(numbers)
        for first, second in pairwise(numbers):
            if second - first <= _PAGES_APART and _keeps_pace(pages[first][edge], pages[second][edge], second - first):
                found.update((first, second))
    return sorted(found)


def _keeps_pace(line: str, later: str, pages: int) -> bool:
    """Whether the numbers in two such lines are the same or count pages, as those of chapters seldom do."""
    numbers = zip(*(map(int, re.findall(r"\d{1,9}", each)) for each in (line, later)), strict=False)
    steps = {second - first for first, second in numbers}
    return line.isupper() or steps <= {0} or pages in steps
