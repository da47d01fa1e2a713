"""How many tokens a tokenizer spends on a text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

from glotta.console import log
from glotta.data import DocumentEncoder, Piece
from glotta.records import Texts
from glotta.tokenizer import Encoder

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af]+"
)
_MOSTLY_UNSPACED = 0.25  # of the characters
_BATCH_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class TokenizerStats:
    """The token, word and byte counts of a text under one tokenizer."""

    tokens: int  # never special ones
    tokens_per_word: float
    bytes_per_token: float
    words: int  # separated by whitespace
    bytes: int  # of UTF-8
    lost_bytes: int  # that the tokenizer drops, having no token for them
    unknown_tokens: int
    spaces_separate_words: bool  # if not, a "word" is a whole phrase

    def to_json(self) -> dict[str, float]:
        return asdict(self)

    def report_caveats(self) -> None:
        """Warn of what makes the figures misleading: a script without spaces, lost bytes or unknown tokens."""
        if not self.spaces_separate_words:
            log.warning(
                "Much of this text is in a script without spaces, where a word as counted here is a whole phrase. "
                "Compare bytes per token instead."
            )
        if self.lost_bytes:
            log.warning("Bytes lost, because the tokenizer has no token for them: %s.", f"{self.lost_bytes:,}")
        if self.unknown_tokens:
            log.warning("Pieces of text that can only be written as the unknown token: %s.", f"{self.unknown_tokens:,}")


@dataclass
class Tally:
    """Counts a text and its tokens as they stream by."""

    counts: Counter[str] = field(default_factory=Counter)

    def add_text(self, text: str, before: str) -> None:
        """Count `text`. `before` is what precedes it in its document, so that a word that spans both counts once."""
        last = before[-1:]
        self.counts["words"] += len((last + text).split()) - len(last.split())
        self.counts["bytes"] += len(text.encode())
        self.counts["characters"] += len(text)
        self.counts["unspaced"] += sum(map(len, _UNSPACED.findall(text)))

    def add_tokens(self, tokens: int, oddities: Counter[str]) -> None:
        self.counts.update(oddities, tokens=tokens)

    def stats(self) -> TokenizerStats:
        counts = self.counts
        return TokenizerStats(
            tokens=counts["tokens"],
            tokens_per_word=counts["tokens"] / max(counts["words"], 1),
            bytes_per_token=counts["bytes"] / max(counts["tokens"], 1),
            words=counts["words"],
            bytes=counts["bytes"],
            lost_bytes=counts["lost_bytes"],
            unknown_tokens=counts["unknown_tokens"],
            spaces_separate_words=counts["unspaced"] < _MOSTLY_UNSPACED * counts["characters"],
        )


def measure_fertility(encoder: Encoder, texts: Texts) -> TokenizerStats:
    """Counts the tokens, words and bytes of `texts`, in bounded memory."""
    documents, tally = DocumentEncoder(encoder, opening=[], closing=[]), Tally()
    for batch in _batches(piece for document in texts.documents("Counting") for piece in documents.pieces(document)):
        ids, _, oddities = documents.encode(batch)
        tally.add_tokens(len(ids), oddities)
        for piece in batch:
            tally.add_text(piece.text, before=piece.context)
    return tally.stats()


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + 64  # each text costs the tokenizer some memory, however short it is
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
