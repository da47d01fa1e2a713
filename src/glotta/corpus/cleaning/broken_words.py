"""Tells whether a line ends within a word, by how the document spells its words elsewhere."""

from collections import Counter
from itertools import pairwise

import regex

from glotta.corpus.line_ends import joint_of

_LINES_TO_A_HYPHEN = 30  # text with fewer hyphens at its line ends is probably not hyphenated
_BROKEN_IN_KOREAN = 0.1  # of the line ends, if it is wrapped at any syllable

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:-[\p{L}\p{M}]+)*")
_AT_A_HYPHEN = regex.compile(r"(?r)([\p{L}\p{M}]+)[-\u2010\xad]$"), regex.compile(r"([\p{L}\p{M}]+)")
_IN_HANGUL = regex.compile(r"(?r)(\p{Hangul}+)$"), regex.compile(r"(\p{Hangul}+)")

Halves = tuple[str, str]


class Spellings:
    def __init__(self, lines: list[str], *, is_printed: bool) -> None:
        hyphens, syllables = (
            [each for pair in pairwise(lines) if (each := _halves(*pair, at))] for at in (_AT_A_HYPHEN, _IN_HANGUL)
        )
        words = Counter(_WORD.findall("\n".join(lines).lower()) if hyphens or syllables else [])
        self._seen = words - Counter(half for halves in syllables for half in halves)
        self._endings = {word.rpartition("-")[2] for word in words if "-" in word}  # such as "lhe" in Portuguese
        votes = Counter(map(self._is_one_word, hyphens))
        is_likely = is_printed or len(hyphens) > len(lines) / _LINES_TO_A_HYPHEN
        self._is_hyphenated = votes[True] + is_likely > votes[False]
        self._breaks_korean = sum("".join(each) in self._seen for each in syllables) > _BROKEN_IN_KOREAN * len(
            syllables
        )

    def before(self, line: str, after: str) -> str:
        """`line`, as it ends when `after` is joined to it."""
        if halves := _halves(line, after, _AT_A_HYPHEN):
            if (is_one_word := self._is_one_word(halves)) is None:
                is_one_word = self._is_hyphenated and not (after[0].isupper() and line[-2].islower())
            return line[:-1] if is_one_word else line
        if self._breaks_korean and (halves := _halves(line, after, _IN_HANGUL)):
            are_two_words = "".join(halves) not in self._seen and all(half in self._seen for half in halves)
            return f"{line} " if are_two_words else line
        return line + joint_of(line, after)

    def _is_one_word(self, halves: Halves) -> bool | None:
        if "".join(halves) in self._seen:
            return True
        return False if "-".join(halves) in self._seen or halves[1] in self._endings else None


def _halves(line: str, after: str, patterns: tuple[regex.Pattern[str], regex.Pattern[str]]) -> Halves | None:
    first, second = patterns[0].match(line), patterns[1].match(after)
    return (first[1].lower(), second[1].lower()) if first and second else None
