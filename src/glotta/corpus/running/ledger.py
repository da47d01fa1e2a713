"""Accounts for all that a step removes, cuts or changes."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import compress, count
from operator import ne
from pathlib import Path

from datatrove.pipeline.base import PipelineStep
from xxhash import xxh32_intdigest

from glotta.corpus.document import Change, Cleaner, Document, json_line
from glotta.corpus.masking import masked
from glotta.corpus.running.shards import new_file, result_file, shard_at
from glotta.corpus.steps import Step
from glotta.corpus.summary import Counts, Sample, Size, SourceSummary, Tally
from glotta.runs import CorpusFolder
from glotta.storage import as_type, read_json

_SAMPLE_CHARACTERS = 500
_CONTEXT_CHARACTERS = 100


class Ledger:
    """One step's account in one task: its file in removed/, and its tally."""

    def __init__(self, folder: CorpusFolder, step: Step, rank: int, files: ExitStack) -> None:
        self._folder, self._step, self._rank, self._files = folder, step, rank, files
        self._removed: gzip.GzipFile | None = None
        self.tally = Tally()

    @classmethod
    @contextmanager
    def open(cls, folder: CorpusFolder, step: Step, rank: int) -> Iterator["Ledger"]:
        with ExitStack() as files:
            yield (ledger := cls(folder, step, rank, files))
        _write_counts(folder, step, rank, ledger.tally.model_dump())

    def enter(self, document: Document, change: Change) -> None:
        counts = self.tally.sources.setdefault(document.source, Counts())
        counts.characters += len(change.dropped)
        if not change.text:
            counts.removed += 1
            self._store(Document(change.dropped, document.id, metadata=document.metadata), change.reason)
        elif change.dropped:
            counts.cut += 1
            part = Document(change.dropped, f"{document.id}#{self._step}", metadata={"cut_from": document.id})
            self._store(part, change.reason)
        else:
            counts.changed += 1
        self._sample(document, change)

    def _store(self, document: Document, reason: str) -> None:
        if self._removed is None:
            self._removed = self._files.enter_context(result_file(self._folder.removed / self._step, self._rank))
        metadata = document.metadata | {"step": self._step, "reason": reason}
        self._removed.write(json_line(document.record() | {"metadata": metadata}))

    def _sample(self, document: Document, change: Change) -> None:
        name = str(document.id).encode(errors="replace")
        if not self.tally.has_room_for(lot := xxh32_intdigest(name), self._step):
            return
        before, after = change.dropped[:_SAMPLE_CHARACTERS], ""
        if change.text and not change.dropped:
            differing = compress(count(), map(ne, document.text, change.text))
            start = max(next(differing, len(change.text)) - _CONTEXT_CHARACTERS, 0)
            before, after = (text[start : start + 3 * _CONTEXT_CHARACTERS] for text in (document.text, change.text))
        before, after = masked(before), masked(after)  # a report gets passed around
        self.tally.show(Sample(id=name.decode(), reason=change.reason, before=before, after=after, lot=lot), self._step)


class Applied(PipelineStep):
    """The datatrove step that applies a cleaner to each document, and keeps its ledger."""

    type = "glotta"

    def __init__(self, folder: CorpusFolder, step: Step, clean: Cleaner) -> None:
        self.name, self._folder, self._step, self._clean = step.value, folder, step, clean
        super().__init__()

    def run(self, data: Iterable[Document], rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        with Ledger.open(self._folder, self._step, rank) as ledger:
            for document in data:
                change = self._clean(document)
                if change and (change.text != document.text or change.dropped):
                    ledger.enter(document, change)
                    document.text = change.text
                if document.text:
                    yield document


def keep(folder: CorpusFolder, documents: Iterable[Document], rank: int, world_size: int) -> None:
    """The last step: writes the corpus, and counts it."""
    sizes: dict[str, Size] = {}
    with ExitStack() as files:
        for number, document in enumerate(documents):
            if not number:
                file = files.enter_context(result_file(folder.data, rank))
            file.write(json_line(document.record()))
            size = sizes.setdefault(document.source, Size())
            size.documents += 1
            size.characters += len(document.text)
    _write_counts(folder, "kept", rank, {source: size.model_dump() for source, size in sizes.items()})


def total_tally(folder: CorpusFolder, step: Step) -> Tally:
    total = Tally()
    for file in _counts_of(folder, step):
        total.add(as_type(Tally, read_json(file)), step)
    return total


def source_summaries(folder: CorpusFolder, tallies: dict[Step, Tally]) -> dict[str, SourceSummary]:
    kept: dict[str, list[Size]] = {source: [] for tally in tallies.values() for source in tally.sources}
    for file in _counts_of(folder, "kept"):
        for source, size in read_json(file).items():
            kept.setdefault(source, []).append(Size(**size))
    return {
        source: SourceSummary.of(sizes, {step: t.sources[source] for step, t in tallies.items() if source in t.sources})
        for source, sizes in sorted(kept.items())
    }


def _write_counts(folder: CorpusFolder, name: str, rank: int, counts: dict) -> None:
    with new_file(shard_at(folder.work / "counts" / name, rank, ".json")) as draft:
        draft.write_bytes(json_line(counts))


def _counts_of(folder: CorpusFolder, name: str) -> list[Path]:
    return sorted((folder.work / "counts" / name).glob("[0-9]*.json"))
