"""Splitting text into a training file and a small held-out file, which neither tokenizer nor model learns from."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

from glotta.errors import UserError
from glotta.records import Document, Texts

_LEAST_CHARACTERS = 2000
_HELD_SHARE = 0.05  # at most
_SPANS = 8  # spread evenly, since the end of a corpus may be one book or one site
_LONGEST_RECORD = 1_000_000  # characters; a longer document becomes several


@dataclass(frozen=True)
class Split:
    """The training file and the held-out file of one text."""

    folder: Path
    name: str  # "text" or "replay", as the flag
    held_bytes: int

    @property
    def train(self) -> Path:
        return self.folder / f"{self.name}.jsonl.zst"

    @property
    def held_out(self) -> Path:
        return self.folder / f"{self.name}-held-out.jsonl"

    def training_text(self) -> Iterator[Document]:
        return Texts.of(self.train, skip_bad_records=False).documents("Sampling")

    def write(self, texts: Texts) -> None:
        """Write both files. The held-out text is evenly spaced spans, of about `held_bytes` in all at most."""
        characters = size = 0
        for piece in (piece for document in self._documents(texts) for piece in document.pieces):
            characters, size = characters + len(piece), size + len(piece.encode())
        if characters < _LEAST_CHARACTERS:
            raise UserError(
                f"--{self.name} holds {characters:,} characters, which is too few to train on and to measure on.",
                f"Give at least {_LEAST_CHARACTERS:,}, and better millions.",
            )
        span = round(characters * min(_HELD_SHARE, self.held_bytes / size) / _SPANS)
        starts = [characters * (2 * number + 1) // (2 * _SPANS) for number in range(_SPANS)]
        edges = [edge for start in starts for edge in (start, start + span)]
        with (
            zstandard.open(self.train, "wt", encoding="utf-8") as train,
            self.held_out.open("w", encoding="utf-8") as held,
        ):
            for text, is_held in _cut(self._documents(texts, again=True), edges):
                if text.strip():
                    (held if is_held else train).write(json.dumps({"text": text}, ensure_ascii=False) + "\n")

    def _documents(self, texts: Texts, *, again: bool = False) -> Iterator[Document]:
        for record in texts.records("Splitting" if again else "Reading", report_skips=not again):
            if not isinstance(record, Document):
                raise UserError(f"{record.place}: --{self.name} holds conversations.", "Give that file as --chat.")
            yield record


def splits_in(folder: Path) -> tuple[Split, Split]:
    """The splits of the new language's text and of the replay text."""
    return Split(folder, "text", 32_000), Split(folder, "replay", 16_000)


def _cut(documents: Iterable[Document], edges: list[int]) -> Iterator[tuple[str, bool]]:
    """Split documents at `edges`, and yield each part with whether it is held out.

    `edges` are character offsets into all the text. They alternately start and end a held-out span.
    """
    position = passed = 0
    for document in documents:
        text = ""
        for piece in document.pieces:
            while passed < len(edges) and (room := edges[passed] - position) <= len(piece):
                yield text + piece[:room], passed % 2 == 1
                text, piece, position, passed = "", piece[room:], position + room, passed + 1
            text, position = text + piece, position + len(piece)
            while len(text) > _LONGEST_RECORD:
                yield text[:_LONGEST_RECORD], passed % 2 == 1
                text = text[_LONGEST_RECORD:]
        yield text, passed % 2 == 1
