"""The first stage: reads a batch of inputs into shards of about one size, and lists what cannot be read."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from glotta.corpus.document import Change, Document
from glotta.corpus.reading.books import read_docx, read_epub, read_pdf
from glotta.corpus.reading.files import Found, Unreadable, in_parts
from glotta.corpus.reading.records import read_records
from glotta.corpus.reading.subtitles import read_subtitles
from glotta.corpus.reading.web import read_html, read_warc
from glotta.corpus.reading.wiki import read_wiki
from glotta.corpus.request import Input, Request
from glotta.corpus.running.ledger import Ledger
from glotta.corpus.running.shards import new_file, shard_at, written_to
from glotta.corpus.steps import Step
from glotta.errors import UserError, first_line
from glotta.recipe import Source
from glotta.records import DataFile, SourceError, UnknownFormat, is_note, is_plain_text
from glotta.runs import CorpusFolder
from glotta.storage import read_json

T = TypeVar("T")

MARKUP_FORMATS = ("html", "wikitext")

_READERS: dict[str, Callable[[DataFile], Iterator[Found]]] = {
    "html": read_html,
    "warc": read_warc,
    "pdf": read_pdf,
    "docx": read_docx,
    "epub": read_epub,
    "subtitles": read_subtitles,
    "wiki": read_wiki,
}
_LEAST_SHARD, _LARGEST_SHARD = 2_000_000, 32_000_000  # in characters
_USUAL_SHARDS = 1000
_CHARACTERS_A_DOCUMENT = 200  # what it costs beyond its text


@dataclass(frozen=True)
class Reader:
    """Each task reads one batch. Batches and shards follow from the inputs alone, and never from the workers."""

    folder: CorpusFolder
    batches: int
    shard_size: int
    columns: dict[str, str] | None
    encoding: str | None

    @classmethod
    def of(cls, request: Request, folder: CorpusFolder) -> "Reader":
        inputs = request.inputs
        size = min(max(sum(each.size for each in inputs) // _USUAL_SHARDS, _LEAST_SHARD), _LARGEST_SHARD)
        batches = [list(batch) for batch in _groups(inputs, lambda each: size if each.is_remote else each.size, size)]
        for rank, batch in enumerate(batches):
            with new_file(shard_at(folder.work / "batches", rank, ".json")) as draft:
                draft.write_text(json.dumps(list(map(astuple, batch))))
        return cls(folder, len(batches), size, request.columns, request.encoding)

    def __call__(self, data: None, rank: int, world_size: int) -> Iterator[Document]:
        inputs = [Input(*each) for each in read_json(shard_at(self.folder.work / "batches", rank, ".json"))]
        for number, shard in enumerate(_groups(self._usable(inputs, rank), _size_of, self.shard_size)):
            yield from written_to(shard_at(self.folder.work / "raw" / f"{rank:05d}", number), shard)

    def shards(self) -> list[Path]:
        """Those that all tasks have written, in the order of the inputs."""
        return sorted((self.folder.work / "raw").glob("*/[0-9]*"))

    def _usable(self, inputs: list[Input], rank: int) -> Iterator[Document]:
        with (
            Ledger.open(self.folder, Step.OTHER_FILES, rank) as others,
            Ledger.open(self.folder, Step.UNREADABLE, rank) as unreadable,
        ):
            for input in inputs:
                if not input.format:
                    reason = "it describes the data" if is_note(input.name) else "this type of file cannot be read"
                    others.enter(_document(Found(), input), Change("", reason=reason))
                    continue
                for found in documents_in(input, self.columns, self.encoding):
                    if found.text.strip():
                        yield _document(found, input)
                    else:
                        reason = found.failure or "it holds no text"
                        unreadable.enter(_document(found, input), Change("", reason=reason))


def documents_in(input: Input, columns: dict[str, str] | None, encoding: str | None) -> Iterator[Found]:
    """What the input holds, which is at least one thing. If it fails, its last is the failure."""
    try:
        documents = _read(input, columns, encoding)
        yield next(documents, Found())
        yield from documents
    except Exception as error:  # each library has its own ways to fail on a damaged file
        if input.is_remote or isinstance(error, MemoryError):  # another try may work
            raise
        yield Found(failure=_cause(error).replace(f"{input.path}: ", "").replace(input.path, input.name))


def _read(input: Input, columns: dict[str, str] | None, encoding: str | None) -> Iterator[Found]:
    if input.format not in _READERS:
        own_columns = None if is_plain_text(input.name) else columns
        yield from read_records(Source(path=input.path, columns=own_columns, encoding=encoding))
        return
    for found in _READERS[input.format](DataFile(Path(input.path), input.path, encoding)):
        yield from [found] if found.format in MARKUP_FORMATS else in_parts(found, [found.text])


def _cause(error: Exception) -> str:
    if isinstance(error, UnknownFormat):
        return f"{error.problem} {error.remedy_by_flag}"
    if isinstance(error, SourceError) and error.key == "encoding":
        remedy = error.remedy.replace("the source's encoding key", "--encoding").replace("encoding: ", "--encoding ")
        return f"{error.problem} {remedy}"
    if isinstance(error, UserError):
        return f"{error.problem} {error.remedy}"
    return str(error) if isinstance(error, Unreadable) else f"it is damaged: {first_line(error)}"


def _document(found: Found, input: Input) -> Document:
    part = f"#{found.metadata['part']}" if "part" in found.metadata else ""
    id = input.name + part if found.number is None else f"{input.name}:{found.number}"
    metadata = {"file": input.name} | found.metadata
    return Document(found.text, id if found.id is None else found.id, [], metadata, input.source, found.format)


def _size_of(document: Document) -> int:
    return len(document.text) + _CHARACTERS_A_DOCUMENT


def _groups(items: Iterable[T], size_of: Callable[[T], int], size: int) -> Iterator[Iterator[T]]:
    """Consecutive items, until they reach `size`. Each group must be used up before the next."""
    items = iter(items)

    def group(first: T) -> Iterator[T]:
        total = 0
        for item in chain([first], items):
            yield item
            if (total := total + size_of(item)) >= size:
                return

    return map(group, items)
