"""Languages by their ISO 639 codes."""

import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache

from glotta.errors import UserError


@dataclass(frozen=True)
class Language:
    code: str  # of two letters (ISO 639-1) if it has such a one, or else `code3`
    code3: str  # ISO 639-3
    name: str
    script: str | None = field(default=None, compare=False)  # ISO 15924, in lower case, if the user has named one

    @classmethod
    def of(cls, code: str) -> "Language":
        """The language with this code of two or three letters, in any letter case. A script may follow: rus_Cyrl."""
        spelled = re.fullmatch(r"([a-z]{2,3})(?:[-_]([a-z]{4}))?", text := code.strip().lower())
        if spelled and (found := cls.find(spelled[1])):
            return replace(found, script=spelled[2])
        near = f" Did you mean {' or '.join(map(str, close))}?" if (close := _near(text)) else ""
        raise UserError(f'"{code}" is not a language code.{near}', "Give one of ISO 639-1 or 639-3, such as ru or rus.")

    @staticmethod
    def find(code: str) -> "Language | None":
        return _by_code().get(code)

    @property
    def macrolanguage(self) -> "Language | None":
        """What it is one of, as Cantonese is of Chinese."""
        from iso639 import Lang

        wider = Lang(pt3=self.code3).macro()
        return self.find(wider.pt3) if wider and self.code != "id" else None  # by "ms", nobody means Indonesian

    def includes(self, other: "Language") -> bool:
        return self in (other, other.macrolanguage)

    def __str__(self) -> str:
        return f"{self.code} ({self.name})"


@cache
def _by_code() -> dict[str, Language]:
    from iso639 import iter_langs

    coded = (each for each in iter_langs() if each.pt3)
    languages = (Language(each.pt1 or each.pt3, each.pt3, each.name.partition(" (")[0]) for each in coded)
    return {code: language for language in languages for code in (language.code, language.code3)}


def _near(text: str) -> list[Language]:
    """What `text` may stand for: a code with a region after it, a name, or a mistyped code."""
    if language := _by_code().get(re.split(r"[-_]", text)[0]):
        return [language]
    names = {
        language.name.lower(): language for language in sorted(_by_code().values(), key=lambda each: -len(each.code))
    }
    if text in names:
        return [names[text]]
    spellings = names | {code: language for code, language in _by_code().items() if len(language.code) == 2}
    return list(dict.fromkeys(spellings[each] for each in get_close_matches(text, spellings, n=3, cutoff=0.5)))
