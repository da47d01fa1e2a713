"""Identifies the language of a text: one of the 139 that py3langid knows, or one that the user has a sample of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from glotta.console import say_once
from glotta.errors import UserError
from glotta.language.codes import Language
from glotta.language.model import NO_LANGUAGE, identifier
from glotta.language.sampled import SampledLanguage, is_distinct, passages_of
from glotta.records import Texts

_MAIN_SHARE = 0.15


@dataclass(frozen=True)
class Wanted:
    """Tells whether a text is in one language, which is named, or shown by a sample, or both."""

    language: Language | None
    sample: SampledLanguage | None = None

    @classmethod
    def of(cls, language: Language | None, sample: Texts | None) -> Wanted:
        if sample:
            passages = passages_of(sample)
            if not (language or is_distinct(passages)) and (known := main_languages(passages)):
                language = known[0]
                say_once(f"The sample is much like {language}, so text in that counts too. --language would name it.")
            return cls(language, SampledLanguage.learn(passages))
        assert language
        if not any(language.includes(known) for known in _known()):
            if (wider := language.macrolanguage) not in _known():
                raise UserError(
                    f"The language identifier does not know {language}.",
                    "Give a few pages of text in it as --language-sample FILE.",
                )
            say_once(f"The identifier knows {language} only as part of {wider}. --language-sample would set it apart.")
            language = wider
        return cls(language)

    @classmethod
    def like(cls, passages: list[str]) -> Wanted:
        """The main language of a corpus, whether the identifier knows it or not."""
        main = next(iter(main_languages(passages)), None)
        own = [passage for passage in passages if not (found := identify(passage)) or found.code != "en"]  # boilerplate
        if main and (main.code == "en" or len(own) < 2 or not is_distinct(own)):
            return cls(main)
        return cls(None, SampledLanguage.learn(own or passages))

    def __str__(self) -> str:
        return self.language.name if self.language else "its main language"

    def accepts(self, text: str) -> bool:
        if self.sample and any(map(str.isalpha, text)) and self.sample.is_likeliest(text):
            return True
        return bool(self.language and (found := identify(text)) and self.language.includes(found))


def identify(text: str) -> Language | None:
    """The likeliest of the known languages, or None for a text that has nothing of any."""
    from py3langid.langid import RAW_FLOOR

    code, score = identifier().classify(text)
    return None if code == NO_LANGUAGE or score == RAW_FLOOR or not any(map(str.isalpha, text)) else Language.of(code)


def main_languages(passages: Iterable[str]) -> list[Language]:
    """The languages that a good part of the passages' characters are in, with the commonest first."""
    sizes: Counter[Language | None] = Counter()
    for passage in passages:
        sizes[identify(passage)] += len(passage)
    return [language for language, size in sizes.most_common() if language and size >= _MAIN_SHARE * sizes.total()]


@cache
def _known() -> frozenset[Language]:
    return frozenset(Language.of(code) for code in identifier().labels if code != NO_LANGUAGE)
