"""Documents to token ids, in bounded memory however long a document or a line is."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from glotta.records import Document
from glotta.tokenizer import Encoder

PIECE_CHARACTERS = 1 << 14
_CONTEXT_CHARACTERS = 64
_WORD_END = re.compile(r"(?<=\w)(?=\W)")
_CUTS_TO_TRY = 32


@dataclass(frozen=True, slots=True)
class Piece:
    """A part of a document that is short enough to tokenize at once."""

    text: str
    context: str  # the end of the piece before, in case the tokenizer treats the start of a text specially
    is_last: bool


@dataclass(frozen=True)
class DocumentEncoder:
    """Tokenizes documents piece by piece, and puts the ids `opening` and `closing` around each document."""

    encoder: Encoder
    opening: list[int]
    closing: list[int]

    def pieces(self, document: Document) -> Iterator[Piece]:
        """Split a document at token boundaries, so that its pieces give the same ids as the whole would."""
        text, context = "", ""
        for part in document.pieces:
            text += part
            start = 0
            while len(text) - start > 2 * PIECE_CHARACTERS:
                cut = self._token_boundary(text, start + PIECE_CHARACTERS)
                yield Piece(text[start:cut], context, is_last=False)
                start, context = cut, text[cut - _CONTEXT_CHARACTERS : cut]
            text = text[start:]
        yield Piece(text, context, is_last=True)

    def encode(self, pieces: list[Piece]) -> tuple[np.ndarray, np.ndarray, Counter[str]]:
        """The pieces' concatenated ids, the offsets at which documents end, and the `Encoder.oddities` counts."""
        ids, lengths = self.encoder.encode_texts([piece.context + piece.text for piece in pieces])
        opening, closing = (np.array(frame, ids.dtype) for frame in (self.opening, self.closing))
        parts: list[np.ndarray] = []
        sizes = np.zeros(len(pieces), np.int64)
        for index, (piece, own) in enumerate(zip(pieces, np.split(ids, lengths.cumsum()[:-1]), strict=True)):
            framed = [own[len(self.encoder.encode_text(piece.context)) :]] if piece.context else [own]
            if not (piece.context or self._spells(self.opening, piece.text.startswith)):
                framed.insert(0, opening)
            if piece.is_last and not self._spells(self.closing, piece.text.rstrip().endswith):
                framed.append(closing)
            parts += framed
            sizes[index] = sum(map(len, framed))
        ends = sizes.cumsum()[[piece.is_last for piece in pieces]]
        return np.concatenate(parts), ends, self.encoder.oddities("".join(piece.text for piece in pieces), ids)

    def _spells(self, frame: list[int], has: Callable[[str], bool]) -> bool:
        """Whether text that is already templated brings its own BOS or EOS."""
        added = self.encoder.added
        return not self.encoder.specials_as_text and all(id_ in added and has(added[id_].content) for id_ in frame)

    def _token_boundary(self, text: str, near: int) -> int:
        """A character offset at or soon after `near` that no token spans."""
        limit = near + PIECE_CHARACTERS // 2
        word_ends = [match.start() for match in _WORD_END.finditer(text, near, min(limit, near + 1024))]
        for cut in word_ends[:_CUTS_TO_TRY] + list(range(near, near + _CUTS_TO_TRY)):
            before = self.encoder.encode_text(text[cut - _CONTEXT_CHARACTERS : cut])
            across = self.encoder.encode_text(text[cut - _CONTEXT_CHARACTERS : cut + _CONTEXT_CHARACTERS])
            if across[: len(before)] == before:
                return cut
        return near  # one unknown "word" of thousands of characters, which has no boundary inside
