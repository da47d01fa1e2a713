"""What every command does with a record that it cannot use: stop, or skip it and say so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from glotta.console import counted, log
from glotta.errors import UserError
from glotta.recipe import Kind
from glotta.records.types import BadRecord, LeftOut, Record

T = TypeVar("T")

_LISTED = 10


@dataclass
class BadRecordPolicy:
    """Raises at a bad record or, with `skip`, counts it. The first few are logged, unless `quiet`."""

    skip: bool
    alternative: str = "pass --skip-bad-records"  # what the user can do besides fixing the record
    quiet: bool = False  # for a pass over records that another pass reports
    count: int = 0
    left_out: int = 0  # records that are sound, and have nothing to learn
    first: BadRecord | None = None

    def handle(self, record: BadRecord) -> None:
        if isinstance(record, LeftOut):
            self.left_out += 1
        elif self.skip:
            self.count += 1
        else:
            raise UserError(str(record), f"Fix the record, or {self.alternative}.")
        self.first = self.first or record
        if self.count + self.left_out <= _LISTED and not self.quiet:
            log.info("Skipped %s", record)

    def usable(self, items: Iterable[T | BadRecord]) -> Iterator[T]:
        """Yields the items that are not bad records, and handles the others."""
        for item in items:
            if isinstance(item, BadRecord):
                self.handle(item)
            else:
                yield item

    def report(self, path: str) -> None:
        """Warns of how many records were skipped, if any."""
        if self.count and not self.quiet:
            log.warning("%s: %s skipped.", path, counted(self.count, "bad record"))
        if self.left_out and not self.quiet:
            log.warning("%s: %s left out, with nothing to learn.", path, counted(self.left_out, "record"))

    def nothing_usable(self, path: str, wanted: str = "records") -> UserError:
        """Returns the error for a source that is empty, or of which every record was skipped."""
        problem = f"{path} holds no usable {wanted}."
        if self.first:
            return UserError(
                f"{problem} The first {'bad record' if self.count else 'one'}: {self.first}", "Fix the records."
            )
        return UserError(problem, f"Give a source with {wanted} in it.")


def check_kind(record: Record, kind: Kind) -> Record | BadRecord:
    """Returns the record, or a bad record if a source of this kind cannot hold it. A pair counts as a conversation."""
    if record.kind == kind or (record.kind, kind) == ("pair", "conversation"):
        return record
    return BadRecord(record.place, f"a {record.kind} in a source of {kind}s; each kind needs a source of its own")
