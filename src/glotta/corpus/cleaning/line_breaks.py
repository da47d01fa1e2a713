"""Joins the lines of hard-wrapped text into paragraphs, and mends the words that they break.

Verse, lists, tables and text with a sentence on each line are left as they are.
"""

from itertools import accumulate, pairwise
from operator import xor

import numpy as np
import regex

from glotta.corpus.cleaning.broken_words import Spellings
from glotta.corpus.document import Change, Document
from glotta.corpus.line_ends import UNSPACED, ends_a_sentence

_WIDEST = 200  # in columns of text
_NARROWEST = 45  # verse is narrower
_NARROWEST_COLUMN = 25  # of a PDF
_FULL = 0.8  # of the width: a line that is shorter has ended by itself
_FULL_AFTER_A_SENTENCE = 0.92

_WIDE = regex.compile(r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]+")
_NEW_BLOCK = regex.compile(r"[-–—*+>#$]+\s|[•●▪◦■]|\(?\d{1,2}(\.\d+)*[.)]\s|\d{1,2}(\.\d+)+\s\p{Lu}")
_TABULAR = regex.compile(r"\S {3,}\S|\S\t|^\s*\||[\u2500-\u257f]|[-=_+]{5}")


def line_breaks(document: Document) -> Change | None:
    lines = document.text.split("\n")
    if len(lines) < 2 or document.format not in ("text", "pdf"):
        return None
    is_code = accumulate((line.lstrip().startswith("```") for line in lines), xor)
    widths = [
        0 if fenced or _TABULAR.search(line) else _width(line) for line, fenced in zip(lines, is_code, strict=True)
    ]
    is_printed = document.format == "pdf"
    if not (width := _wrapped_at(lines, widths, is_printed=is_printed)):
        return None
    stripped = [line.strip() for line in lines]
    words = Spellings(stripped, is_printed=is_printed)
    parts = [stripped[0] if widths[0] else lines[0]]
    for number, (line, after) in enumerate(pairwise(stripped)):
        if widths[number + 1] and (
            _goes_on(line, after, widths[number] / width, width)
            or (is_printed and _is_in_a_narrow_column(line, after, widths, number))
        ):
            parts[-1] = words.before(line, after)
        else:
            parts[-1] += "\n"
        parts.append(after if widths[number + 1] else lines[number + 1])
    return Change("".join(parts).replace("\xad", ""))


def _width(line: str) -> int:
    return len(line.rstrip()) + (0 if line.isascii() else sum(map(len, _WIDE.findall(line))))


def _wrapped_at(lines: list[str], widths: list[int], *, is_printed: bool) -> int | None:
    """The width near which most lines end, if the text is wrapped there."""
    counts = np.bincount(np.minimum(widths, _WIDEST + 1), weights=widths, minlength=_WIDEST + 2).cumsum()
    candidates = np.arange(_WIDEST + 1)
    width = int((counts[candidates] - counts[(candidates * _FULL).astype(int)]).argmax())
    full = [number for number, each in enumerate(widths[:-1]) if _FULL * width < each <= width]
    starts = [lines[number + 1].lstrip()[:1] for number in full if not ends_a_sentence(lines[number].rstrip())]
    mid_sentence = sum(start.isalpha() and not start.isupper() for start in starts)
    if is_printed:
        return width if mid_sentence >= len(full) / 10 else None
    if sum(map(str.islower, starts)) >= max(len(full) / 2, 2):
        least_share = 0.4
    elif mid_sentence >= max(len(full) / 2, 5):
        least_share = 0.65  # without letter case, a line with no full stop may still be whole
    else:
        return None
    is_a_margin = (
        sum(widths[number] for number in full) > least_share * counts[-1] and counts[width] > 0.85 * counts[-1]
    )
    return width if width >= _NARROWEST and is_a_margin else None


def _goes_on(line: str, after: str, share: float, width: int) -> bool:
    """Whether `after` is the rest of `line`, which fills this share of the width."""
    if not share or _NEW_BLOCK.match(after):
        return False
    if after[0].islower() and share > (0.7 if ends_a_sentence(line) else 0.5):  # a full stop may end an abbreviation
        return True
    next_word = 2 if UNSPACED.match(after) else len(after.partition(" ")[0]) + 1
    return share + next_word / width > (_FULL_AFTER_A_SENTENCE if ends_a_sentence(line) else _FULL)


def _is_in_a_narrow_column(line: str, after: str, widths: list[int], number: int) -> bool:
    """A PDF may change its width, so a line in mid-sentence is also measured against its neighbours."""
    neighbours = sorted(widths[max(number - 2, 0) : number + 3])
    is_full = widths[number] >= max(_NARROWEST_COLUMN, _FULL * neighbours[len(neighbours) // 2])
    return is_full and after[0].isalpha() and not after[0].isupper() and not ends_a_sentence(line)
