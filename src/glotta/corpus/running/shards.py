"""Files of documents: the shards that one stage hands to the next, and those of the result."""

import gzip
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import zstandard

from glotta.corpus.document import Document, json_line
from glotta.storage import atomic


def shard_at(folder: Path, rank: int, suffix: str = ".jsonl.zst") -> Path:
    return folder / f"{rank:05d}{suffix}"


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.new_file(path) as draft:
        yield draft


def written_to(path: Path, documents: Iterable[Document]) -> Iterator[Document]:
    """Passes the documents on, and writes them as a shard."""
    with new_file(path) as draft, zstandard.open(draft, "wb", zstandard.ZstdCompressor(level=1)) as file:
        for each in documents:
            file.write(json_line(each.record() | {"source": each.source, "format": each.format, "key": each.key}))
            yield each


def read_shard(path: Path) -> Iterator[Document]:
    with io.BufferedReader(zstandard.open(path, "rb")) as file:
        yield from (Document(**json.loads(line)) for line in file)


def load(shards: list[Path], data: None, rank: int, world_size: int) -> Iterator[Document]:
    """The first step of a task."""
    return read_shard(shards[rank])


def save(folder: Path, documents: Iterable[Document], rank: int, world_size: int) -> Iterator[Document]:
    return written_to(shard_at(folder, rank), documents)


@contextmanager
def result_file(folder: Path, rank: int) -> Iterator[gzip.GzipFile]:
    """A file with no name or time in its header, so that the same corpus is the same bytes."""
    with (
        new_file(shard_at(folder, rank, ".jsonl.gz")) as draft,
        draft.open("wb") as stored,
        gzip.GzipFile("", "wb", compresslevel=4, fileobj=stored, mtime=0) as file,
    ):
        yield file
