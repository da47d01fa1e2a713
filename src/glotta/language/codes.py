"""Languages by their ISO 639 codes."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from glotta.errors import UserError


@dataclass(frozen=True)
class Language:
    code: str  # of two letters (ISO 639-1) if it has such a one, or else `code3`
    code3: str  # ISO 639-3
    name: str

    @classmethod
    def of(cls, code: str) -> "Language":
        """The language with this code of two or three letters, in any letter case."""
        if found := _by_code().get(code.strip().lower()):
            return found
        near = f" Did you mean {' or '.join(map(str, close))}?" if (close := _near(code.strip().lower())) else ""
        raise UserError(f'"{code}" is not a language code.{near}', "Give one of ISO 639-1 or 639-3, such as ru or rus.")

    def __str__(self) -> str:
        return f"{self.code} ({self.name})"


@cache
def _by_code() -> dict[str, Language]:
    from iso639 import iter_langs

    languages = (Language(each.pt1 or each.pt3, each.pt3, each.name) for each in iter_langs() if each.pt3)
    return {code: language for language in languages for code in (language.code, language.code3)}


def _near(text: str) -> list[Language]:
    """What `text` may stand for: a code with a region or script after it, a name, or a mistyped code."""
    if language := _by_code().get(re.split(r"[-_]", text)[0]):
        return [language]
    names = {language.name.lower(): language for language in _by_code().values()}
    if text in names:
        return [names[text]]
    spellings = names | {code: language for code, language in _by_code().items() if len(language.code) == 2}
    return list(dict.fromkeys(spellings[each] for each in get_close_matches(text, spellings, n=3, cutoff=0.5)))
