"""Which passages, documents and source of a corpus are held out."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Self

from glotta.adapting.splitting.blocks import Block, Overlaps, blocks_of
from glotta.errors import UserError
from glotta.records import Document, Texts

LEAST_PASSAGES = 8
HELD_SHARE = 0.05  # at most, of passages and again of the rest of their documents

_SAMPLED_BLOCKS = 256
_SOURCE_SHARE = 0.1  # the largest source that is held out whole
_LEAST_SOURCES = 3  # of two, the smaller is often the one that matters


@dataclass(frozen=True)
class Corpus:
    """The documents of --text or --replay, read anew as blocks on each pass."""

    texts: Texts
    flag: str
    block_bytes: int
    is_quiet: bool = False  # of bad records, which an earlier pass has reported

    def blocks(self, title: str) -> Iterator[Block]:
        return blocks_of(self._documents(title), self.block_bytes)

    def _documents(self, title: str) -> Iterator[tuple[int, Document]]:
        for index, source in enumerate(self.texts.sources):
            for record in replace(self.texts, sources=[source]).records(title, report_skips=not self.is_quiet):
                if not isinstance(record, Document):
                    raise UserError(f"{record.place}: --{self.flag} holds conversations.", "Give that file as --chat.")
                yield index, record


@dataclass(frozen=True)
class Survey:
    """A corpus's sizes, and a sample of its blocks."""

    corpus: Corpus
    characters: int
    sizes: Counter[int]  # the bytes of each source
    sample: list[Block]  # in a random order, with every byte as likely as any other
    document_sizes: dict[int, int]  # of those in the sample

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        lots, characters, sizes, documents = random.Random(0), 0, Counter[int](), dict[int, int]()
        drawn: list[tuple[float, Block]] = []
        for document, blocks in groupby(corpus.blocks("Reading"), lambda block: block.document):
            size, is_drawn = 0, False
            for block in blocks:
                characters, size = characters + len(text := block.text.decode()), size + len(block.text)
                entry = (-lots.expovariate(len(block.text)), block)
                if text.strip() and (len(drawn) < _SAMPLED_BLOCKS or entry > drawn[0]):
                    (heapq.heappush if len(drawn) < _SAMPLED_BLOCKS else heapq.heapreplace)(drawn, entry)
                    is_drawn = True
            sizes[block.source] += size
            documents |= {document: size} if is_drawn else {}
        sample = [block for _, block in sorted(drawn, reverse=True)]
        return cls(replace(corpus, is_quiet=True), characters, sizes, sample, documents)


@dataclass(frozen=True)
class Choice:
    """What is held out."""

    passages: list[Block]
    documents: set[int]  # that are held out whole
    source: int | None  # likewise
    of_other_source: list[Block]

    @classmethod
    def of(cls, survey: Survey, candidates: list[Block], budget: int) -> Self:
        """Takes first the candidates that nothing repeats, and of those the ones whose whole document can be spared."""
        copies, overlaps = Counter[int](), Overlaps((block.text for block in candidates), survey.corpus.block_bytes)
        for block in survey.corpus.blocks("Looking for copies"):
            copies.update(candidates[n].number for n in overlaps.of(block.text) if candidates[n].number != block.number)
        total, sizes = survey.sizes.total(), survey.document_sizes
        unique = [block for block in candidates if not copies[block.number]]
        source = _spare_source(survey.sizes, unique) if survey.corpus.flag == "text" else None
        of_source = _first(
            [each for each in candidates if each.source == source and not copies[each.number]], budget // 2
        )

        def is_small(block: Block) -> bool:
            return sizes[block.document] <= HELD_SHARE * total / LEAST_PASSAGES

        others = [block for block in candidates if block.source != source]
        passages = _first(sorted(others, key=lambda block: (copies[block.number], not is_small(block))), budget)
        documents, spared = set(), 0
        for block in filter(is_small, passages):
            if (spared := spared + sizes[block.document]) <= 2 * HELD_SHARE * total:
                documents.add(block.document)
        return cls(passages, documents, source, of_source)


def _spare_source(sizes: Counter[int], candidates: list[Block]) -> int | None:
    """The smallest source that has enough passages to be measured on, if it is small enough to do without."""
    passages = Counter(block.source for block in candidates)
    spare = (
        each for each in passages if passages[each] >= LEAST_PASSAGES and sizes[each] <= _SOURCE_SHARE * sizes.total()
    )
    return (
        min(spare, key=sizes.__getitem__, default=None) if len(sizes) >= _LEAST_SOURCES and len(passages) > 1 else None
    )


def _first(blocks: list[Block], budget: int) -> list[Block]:
    ends = enumerate(accumulate(len(block.text) for block in blocks))
    return blocks[: next((max(1, count) for count, end in ends if end > budget), len(blocks))]
