"""The steps that may remove or change a document, in their order, by the names that the user sees."""

from collections.abc import Iterable
from enum import StrEnum

from glotta.console import listed
from glotta.errors import UserError, did_you_mean


class Step(StrEnum):
    description: str
    is_optional: bool

    def __new__(cls, name: str, description: str = "", is_optional: bool = True) -> "Step":
        step = str.__new__(cls, name)
        step._value_, step.description, step.is_optional = name, description, is_optional
        return step

    OTHER_FILES = "other-files", "Files of a type that holds no documents, and notes such as a README.", False
    UNREADABLE = "unreadable", "Files and records that are damaged, encrypted, scanned, empty or too large.", False
    NON_ARTICLES = "non-articles", "A wiki's redirects, and its pages for talk, users, templates and the like."
    MENUS = "menus", "What surrounds the main text of a web page."
    MARKUP = "markup", "Tags, and a wiki's templates, tables and references.", False
    MOJIBAKE = "mojibake", "Repairs text that was decoded wrongly, and puts all text in Unicode's form NFC."
    RUNNING_HEADS = "running-heads", "Running heads, page numbers, and the dotted lines of a table of contents."
    LINE_BREAKS = "line-breaks", "Joins hard-wrapped lines and the words that they break."
    PII = "pii", "Masks e-mail addresses and IP numbers."
    EXACT_DUPLICATES = "exact-duplicates", "Documents that equal another, white space aside."
    REPEATED_LINES = "repeated-lines", "Lines that many documents share, such as footers and cookie notices."
    JUNK = "junk", "Documents that are mostly not running text."
    REPETITION = "repetition", "Documents that say the same over and over."
    LANGUAGE = "language", "Documents and paragraphs in other languages."
    EXCLUDED = "excluded", "Text that overlaps the files of --exclude."
    NEAR_DUPLICATES = "near-duplicates", "Documents and long passages that another has too, with small changes."


def steps_named(names: str | Iterable[str]) -> frozenset[Step]:
    """The steps that --keep names. Several may be joined by commas, and "duplicates" stands for both kinds."""
    known = {step.value: {step} for step in Step if step.is_optional}
    known["duplicates"] = {Step.EXACT_DUPLICATES, Step.NEAR_DUPLICATES}
    steps: set[Step] = set()
    for name in ",".join([names] if isinstance(names, str) else names).replace(",", " ").split():
        if (spelled := name.lower().replace("_", "-")) not in known:
            problem = f'--keep: "{name}" is not a step that can be turned off.{did_you_mean(spelled, known)}'
            raise UserError(problem, f"Give one of {listed(known)}.")
        steps |= known[spelled]
    return frozenset(steps)
