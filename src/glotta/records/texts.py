"""Reads some files as running text, which a tokenizer learns from or is measured on."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from glotta.console import Progress
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.bad_records import BadRecordPolicy
from glotta.records.discovery import source_files
from glotta.records.reading import read_records, source_at
from glotta.records.types import Conversation, Document, Record

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Texts:
    """Sources that are given on the command line, to be read as running text."""

    sources: list[Source]
    skip_bad_records: bool

    @classmethod
    def of(cls, files: Files, *, skip_bad_records: bool, name: str = "FILES") -> "Texts":
        """Returns the texts at these paths. A mistyped one is refused now, not after the gigabytes before it."""
        sources = sources_at(files, name)
        for source in sources:
            source_files(source)
        return cls(sources, skip_bad_records)

    def documents(self, title: str) -> Iterator[Document]:
        """Yields every document, and each message of a conversation or a pair as one. `title` is the progress bar's."""
        return (document for record in self.records(title) for document in as_documents(record))

    def records(self, title: str, *, report_skips: bool = True) -> Iterator[Record]:
        with Progress(title, total=len(self.sources)) as progress:
            for done, source in enumerate(self.sources):
                yield from self._records_of(source, progress, done, report_skips=report_skips)

    def _records_of(self, source: Source, progress: Progress, done: int, *, report_skips: bool) -> Iterator[Record]:
        def on_progress(fraction: float) -> None:
            progress.update(done + fraction, f"{source.label}  {fraction:.0%}")

        skips, has_text = BadRecordPolicy(self.skip_bad_records, quiet=not report_skips), False
        for record in skips.usable(read_records(source, on_progress)):
            has_text = has_text or bool(as_documents(record))
            yield record
        skips.report(source.path)
        if not has_text:
            raise skips.nothing_usable(source.path, "text")


def sources_at(files: Files, name: str = "FILES") -> list[Source]:
    """Returns a source for each path. `name` is that of the argument."""
    paths = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths or not all(map(str.strip, paths)):
        raise UserError(f"{name} is empty, or holds an empty path.", "Give files, folders or globs that hold text.")
    return [source_at(path) for path in paths]


def as_documents(record: Record) -> list[Document]:
    """Returns a document as it is, and any other record as one document for each message."""
    if isinstance(record, Document):
        return [record]
    messages = record.messages if isinstance(record, Conversation) else record.prompt + record.chosen + record.rejected
    return [Document(record.place, [message["content"]]) for message in messages if message.get("content")]
