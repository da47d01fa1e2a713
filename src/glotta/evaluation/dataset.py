"""The records that models are scored on, read and checked once for all of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, TypeVar

from glotta.console import log, warn_once
from glotta.errors import UserError
from glotta.recipe import Kind, Source
from glotta.records import (
    BadRecord,
    BadRecordPolicy,
    Conversation,
    Document,
    Pair,
    Place,
    Record,
    UnknownFormat,
    check_kind,
    read_records,
)


class _Placed(Protocol):
    @property
    def place(self) -> Place: ...


T = TypeVar("T", bound=_Placed)


@dataclass(frozen=True)
class Dataset(Generic[T]):
    """The usable records of an evaluation, and the count of those that were skipped."""

    path: str
    records: list[T]
    skips: BadRecordPolicy

    def counts(self, fits: list[bool], model: str, context: int | None) -> dict[str, int]:
        """How many records are scored, given whether each fits the model's context. One that does not is never cut."""
        if long := [record for record, is_fit in zip(self.records, fits, strict=True) if not is_fit]:
            limit = f"the context of {model}, {context:,} tokens"
            if not any(fits):
                raise UserError(f"{self.path}: every example exceeds {limit}.", "Shorten them, or use another model.")
            log.warning("%s exceeds %s, and is not scored. Such examples: %d.", long[0].place, limit, len(long))
        return {"examples": sum(fits), "truncated": len(long), "dropped": len(long) + self.skips.count}


def collect(
    path: str,
    items: Iterable[T | BadRecord],
    limit: int | None,
    *,
    skip_bad_records: bool,
    alternative: str = BadRecordPolicy.alternative,
) -> Dataset[T]:
    """Returns the first `limit` usable items, or all of them."""
    skips = BadRecordPolicy(skip_bad_records, alternative)
    records: list[T] = list(islice(skips.usable(items), limit))
    if not records:
        raise skips.nothing_usable(path)
    skips.report(path)
    return Dataset(path, records, skips)


def read_scorable(source: Source) -> Iterator[Document | Conversation | BadRecord]:
    """Yields documents or conversations, whichever comes first: their scores mean different things."""
    kind: Kind | None = None
    for record in _records(source):
        if not isinstance(record, BadRecord):
            kind = kind or ("document" if isinstance(record, Document) else "conversation")
            record = check_kind(record, kind)
        if isinstance(record, Pair):
            warn_once(f"{source.path}: of each pair, the chosen answer alone is scored.")
            yield record.as_conversation()
        elif isinstance(record, Document):  # read now, so that a flaw shows before any weights load
            yield Document(record.place, ["".join(record.pieces)])
        else:
            yield record


def _records(source: Source) -> Iterator[Record | BadRecord]:
    try:
        yield from read_records(source)
    except UnknownFormat as error:  # its own remedy is for a recipe
        remedy = f"{error.remedy_by_flag} For a test set, pass --task last-word, pairs, choice or translate."
        raise UserError(error.problem, remedy) from None
