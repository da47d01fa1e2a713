"""Plain text: the whole file is one document."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from glotta.errors import UserError
from glotta.records.characters import find_flaw, is_blank
from glotta.records.readers.decoding import fraction_read, open_text
from glotta.records.readers.rows import OnProgress
from glotta.records.types import BadRecord, Document, Place

PIECE_CHARACTERS = 1 << 20


def read_text(path: Path, on_progress: OnProgress) -> Iterator[Document | BadRecord]:
    if all(is_blank(piece) for piece in _Pieces(path)):
        yield BadRecord(Place(str(path)), "the file holds no text")
    else:
        yield Document(Place(str(path)), _Pieces(path, on_progress))


@dataclass(frozen=True, slots=True)
class _Pieces:
    """The file's text, read anew for each iteration."""

    path: Path
    on_progress: OnProgress | None = field(default=None, compare=False, repr=False)

    def __iter__(self) -> Iterator[str]:
        line = 1
        with open_text(self.path) as text:
            while piece := text.read(PIECE_CHARACTERS):
                if flaw := find_flaw(piece):
                    place = Place(str(self.path), line + piece.count("\n", 0, flaw.position))
                    raise UserError(f"{place}: the text holds {flaw.what}.\nSave the file as UTF-8 text.")
                line += piece.count("\n")
                yield piece
                if self.on_progress:
                    self.on_progress(fraction_read(text))
