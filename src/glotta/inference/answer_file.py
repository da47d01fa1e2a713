"""The file that answers are written to. Each answer reaches the disk as it comes, so a stopped job loses none."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from glotta.console import counted, log
from glotta.errors import GlottaError, UserError
from glotta.inference.answer_formats import AnswerFormat, DoesNotFit, Record, json_line
from glotta.storage import exiting_on_signals, output_file, writing_to


class AnswerFile:
    """A new file of answers. They grow in a journal of JSON Lines, which for that type is the file itself."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, AnswerFormat.of(path)
        self._records: list[Record] = []
        with writing_to(path):
            self._require_new()
        self._journal = path if self._format.is_json_lines else path.with_name(f"{path.name}.partial.jsonl")

    def require_fit(self, records: list[Record]) -> None:
        """Refuse, before anything is answered, records that this type of file cannot hold."""
        try:
            if self._format.suffix == ".xlsx":
                self._format.encode(records)
        except DoesNotFit as cause:
            raise UserError(f"{self._path}: {cause}.", "Write .jsonl, .csv or .parquet.") from None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the journal, which keeps other commands out. However the block ends, the file gets its answers."""
        with exiting_on_signals():
            self._file = self._create_journal()
            try:
                with self._file:
                    self._require_new(but=self._journal)  # another command may have finished just now
                    yield
            except BaseException:
                self._keep_what_there_is()
                raise
            self._convert()
        log.info("Wrote %s to %s.", counted(len(self._records), "answer"), self._path)

    def write(self, records: Iterable[Record]) -> list[Record]:
        """Add the records as they come, and return all that are written."""
        for record in records:
            line, end = f"{json_line(record)}\n".encode(), self._file.tell()
            self._records.append(record)
            try:
                with writing_to(self._path):
                    while line:
                        line = line[self._file.write(line) :]
            except GlottaError:
                self._records.pop()
                with suppress(OSError):
                    self._file.truncate(end)  # half a line would spoil the file
                raise
        return self._records

    def _require_new(self, but: Path | None = None) -> None:
        if self._path != but and os.path.lexists(self._path):
            raise UserError(f"{self._path} already exists.", "Remove it, or choose another output.")

    def _create_journal(self) -> BinaryIO:
        with writing_to(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                return self._journal.open("xb", buffering=0)
            except FileExistsError:
                raise UserError(
                    f"{self._journal} already exists: another command is writing it, or was killed while it did.",
                    "Choose another output, or remove it if you do not need its answers.",
                ) from None

    def _keep_what_there_is(self) -> None:
        if not self._records:
            self._journal.unlink(missing_ok=True)
            return
        try:
            self._convert()
        except GlottaError as error:
            log.warning("%s", error)
        else:
            log.warning("%s is incomplete: it holds the first %s.", self._path, counted(len(self._records), "answer"))

    def _convert(self) -> None:
        """Write the file in its own type, and only then remove the journal."""
        if self._journal == self._path:
            return
        kept = f"The answers are in {self._journal}."
        try:
            with output_file(self._path) as draft:
                draft.write_bytes(self._format.encode(self._records))
                self._require_new()
        except DoesNotFit as cause:
            raise GlottaError(f"{self._path} cannot be written: {cause}.", kept) from None
        except GlottaError as error:
            raise GlottaError(error.problem, kept) from None
        self._journal.unlink(missing_ok=True)
        self._format.warn_of_formulas(self._records, self._path)
