"""The records that models are scored on, read and checked once for all of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from glotta.console import log, warn_once
from glotta.errors import UserError, first_line
from glotta.recipe import Source
from glotta.records import EXPECTED_KEYS, BadRecord, Conversation, Document, Pair, read_records

T = TypeVar("T")

_LISTED = 10


@dataclass(frozen=True)
class Dataset(Generic[T]):
    path: str
    records: list[T]
    skips: "Skips"


@dataclass
class Skips:
    """Ends the job at a bad record, or counts it."""

    are_allowed: bool
    count: int = 0

    def add(self, record: BadRecord) -> None:
        if not self.are_allowed:
            raise UserError(f"{record}", "Fix it, or pass --skip-bad-records.")
        self.count += 1
        if self.count <= _LISTED:
            log.info("Skipped %s", record)


def collect(path: str, items: Iterable[T | BadRecord], limit: int | None, *, skip_bad_records: bool) -> Dataset[T]:
    records: list[T] = []
    skips = Skips(skip_bad_records)
    for item in items:
        if isinstance(item, BadRecord):
            skips.add(item)
            continue
        records.append(item)
        if len(records) == limit:
            break
    if not records:
        raise UserError(f"{path} holds no usable records.", "Give a file with at least one.")
    if skips.count:
        log.warning("%s: bad records skipped: %s.", path, f"{skips.count:,}")
    return Dataset(path, records, skips)


def read_scorable(source: Source) -> Iterator[Document | Conversation | BadRecord]:
    """Documents, or conversations: their scores mean different things, so whichever comes first decides."""
    is_text = None
    for record in _records(source):
        if isinstance(record, BadRecord):
            yield record
            continue
        is_text = isinstance(record, Document) if is_text is None else is_text
        if isinstance(record, Document) != is_text:
            cause = "a conversation among documents" if is_text else "a document among conversations"
            yield BadRecord(record.place, f"{cause}; each kind needs an evaluation of its own")
        elif isinstance(record, Pair):
            warn_once(f"{source.path}: of each pair, the chosen answer alone is scored.")
            context = [message | {"weight": 0} for message in record.prompt]
            yield Conversation(record.place, context + record.chosen, record.tools)
        elif isinstance(record, Document):  # read now, so that a flaw shows before any weights load
            yield Document(record.place, ["".join(record.pieces)])
        else:
            yield record


def _records(source: Source) -> Iterator[Document | Conversation | Pair | BadRecord]:
    try:
        yield from read_records(source)
    except UserError as error:
        if EXPECTED_KEYS not in str(error):
            raise
        # Its remedy is for a recipe.
        remedy = f'A record needs {EXPECTED_KEYS}. For "sentence" and "last_word", pass --task last-word.'
        raise UserError(f"{first_line(error)}", f"{remedy}") from None
