"""Finds a language's tasks in lm-eval's multilingual suites, by their names."""

import re
from collections.abc import Collection, Iterable

from glotta.console import listed, log
from glotta.errors import UserError
from glotta.language import Language

EVERY_SUITE = "all"

# The names of each suite's tasks. Of several patterns, the first that has the language is taken.
_SUITES = {
    "multiblimp": [r"multiblimp_(?P<code>[a-z]{3})"],
    "belebele": [r"belebele_(?P<code>[a-z]{3})_(?P<script>[A-Z][a-z]{3})"],
    "global_piqa": [r"global_piqa_(?:nonparallel_cloze|completions)_(?P<code>[a-z]{3})_(?P<script>[a-z]{4})(?:_\w+)?"],
    "xcopa": [r"xcopa_(?P<code>[a-z]{2})"],
    "include": [r"include_base_44_(?:north_)?(?P<name>[a-z]+)"],
    "global_mmlu": [r"global_mmlu_(?P<code>[a-z]{2,3})", r"global_mmlu_full_(?P<code>[a-z]{2,3})"],
}


def names_suites(names: Iterable[str]) -> bool:
    return any(name.lower().replace("-", "_") in (EVERY_SUITE, *_SUITES) for name in names)


def for_language(names: list[str], language: Language, known: Collection[str]) -> list[str]:
    """`names`, with each suite replaced by its tasks among `known` for this language."""
    tasks, lacking = [], []
    for name in (each for given in names for each in (_SUITES if given.lower() == EVERY_SUITE else [given])):
        patterns = _SUITES.get(name.lower().replace("-", "_"))
        found = next(filter(None, (_tasks(each, language, known) for each in patterns)), []) if patterns else [name]
        tasks += found
        lacking += [] if found else [name]
    if not tasks:
        problem = f"lm-eval has no task for {language} in {listed(lacking)}."
        raise UserError(problem, "Score on files of your own, with --data and --task.")
    log.info("Tasks for %s: %s.%s", language, listed(tasks), f" It is not in {listed(lacking)}." if lacking else "")
    return list(dict.fromkeys(tasks))


def _tasks(pattern: str, language: Language, known: Collection[str]) -> list[str]:
    """The language's own tasks or, failing that, those of its varieties or of what it is a variety of."""
    languages = {}
    for name in sorted(known):
        part = spelled.groupdict() if (spelled := re.fullmatch(pattern, name)) else {}
        is_in_script = not (language.script and "script" in part) or part["script"].lower() == language.script
        if part and is_in_script and (found := _language(part, language)):
            languages[name] = found
    own = [name for name, found in languages.items() if found == language]
    return own or [name for name, found in languages.items() if language.includes(found) or found.includes(language)]


def _language(part: dict[str, str], wanted: Language) -> Language | None:
    if "code" in part:
        return Language.find(part["code"])
    named = (each for each in (wanted, wanted.macrolanguage) if each and len(each.code) == 2)  # not Old Russian
    return next((each for each in named if each.name.split()[-1].lower() == part["name"]), None)
