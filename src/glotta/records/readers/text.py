"""Reads plain text: the whole file is one document."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from glotta.errors import UserError
from glotta.records.readers.encodings import count_utf8, wrong_encoding
from glotta.records.readers.files import DataFile, open_text
from glotta.records.strings import find_flaw, is_blank
from glotta.records.types import Document, LeftOut, Place

PIECE_CHARACTERS = 1 << 20


def read_text(file: DataFile) -> Iterator[Document | LeftOut]:
    if all(is_blank(piece) for piece in _Pieces(replace(file, on_progress=lambda _: None))):
        yield LeftOut(Place(file.name), "the file holds no text")
    else:
        yield Document(Place(file.name), _Pieces(file))


@dataclass(frozen=True, slots=True)
class _Pieces:
    """The file's text, read anew for each iteration."""

    file: DataFile

    def __iter__(self) -> Iterator[str]:
        line = 1
        with open_text(self.file) as (text, report_progress):
            while piece := text.read(PIECE_CHARACTERS):
                if flaw := find_flaw(piece):
                    place = Place(self.file.name, line + piece.count("\n", 0, flaw.position))
                    raise _refusal(f"{place}: the text holds {flaw.what}.", piece)
                line += piece.count("\n")
                yield piece
                report_progress()


def _refusal(problem: str, piece: str) -> UserError:
    sample = piece.encode(errors="surrogateescape")
    valid, invalid = count_utf8(sample + b"\n")
    return wrong_encoding(problem, sample) if invalid > valid else UserError(problem, "Remove it.")
