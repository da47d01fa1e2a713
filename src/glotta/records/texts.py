"""The running text of some files, which a tokenizer learns from or is measured on."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from glotta.console import Progress, counted, log
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.discovery import source_files
from glotta.records.reading import read_records
from glotta.records.types import BadRecord, Conversation, Document, Record

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SKIPS_LISTED = 10


@dataclass(frozen=True)
class Texts:
    sources: list[Source]
    skip_bad_records: bool

    @classmethod
    def of(cls, files: Files, *, skip_bad_records: bool, name: str = "FILES") -> "Texts":
        """A mistyped path is refused now, not after the gigabytes before it."""
        paths = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
        if not paths or not all(paths):
            raise UserError(f"{name} is empty, or holds an empty path.", "Give files, folders or globs that hold text.")
        sources = [Source(path=os.path.expanduser(path)) for path in paths]  # noqa: PTH111 - Path would spoil hf://
        for source in sources:
            source_files(source)
        return cls(sources, skip_bad_records)

    def documents(self, title: str) -> Iterator[Document]:
        """Every document, and each message of a conversation or a pair as one. `title` names the progress bar."""
        return (document for record in self.records(title) for document in as_documents(record))

    def records(self, title: str, *, report_skips: bool = True) -> Iterator[Record]:
        with Progress(title, total=len(self.sources)) as progress:
            for done, source in enumerate(self.sources):
                yield from self._records_of(source, progress, done, report_skips=report_skips)

    def _records_of(self, source: Source, progress: Progress, done: int, *, report_skips: bool) -> Iterator[Record]:
        def on_progress(fraction: float) -> None:
            progress.update(done + fraction, f"{source.label}  {fraction:.0%}")

        found = skipped = 0
        for record in read_records(source, on_progress):
            if not isinstance(record, BadRecord):
                found += len(as_documents(record))
                yield record
            elif not self.skip_bad_records:
                raise UserError(f"{record}", "Fix it, or pass --skip-bad-records.")
            elif (skipped := skipped + 1) <= _SKIPS_LISTED and report_skips:
                log.info("Skipped %s", record)
        if skipped and report_skips:
            log.warning("%s: %s skipped.", source.path, counted(skipped, "bad record"))
        if not found:
            raise UserError(f"{source.path} holds no usable text.", "Give a source with text in it.")


def as_documents(record: Record) -> list[Document]:
    if isinstance(record, Document):
        return [record]
    messages = record.messages if isinstance(record, Conversation) else record.prompt + record.chosen + record.rejected
    return [Document(record.place, [message["content"]]) for message in messages if message.get("content")]
