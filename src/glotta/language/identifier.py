"""Identifies the language of a text, with py3langid's model of 139 languages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from glotta.language.codes import Language

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_NO_LANGUAGE = "zxx"  # numbers, markup and the like
_MAIN_SHARE = 0.15


def identify(text: str) -> Language | None:
    """The likeliest language of `text`, or None if it is in none."""
    code = _model().classify(text)[0] if any(map(str.isalpha, text)) else _NO_LANGUAGE
    return None if code == _NO_LANGUAGE else Language.of(code)


def main_languages(passages: Iterable[str]) -> list[Language]:
    """The languages that a good part of the passages' characters are in, with the commonest first."""
    sizes: Counter[Language | None] = Counter()
    for passage in passages:
        sizes[identify(passage)] += len(passage)
    return [language for language, size in sizes.most_common() if language and size >= _MAIN_SHARE * sizes.total()]


@cache
def _model() -> LanguageIdentifier:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
