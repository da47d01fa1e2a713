"""Splitting text into a training file and held-out passages, which neither tokenizer nor model learns from.

The passages are in the text's main language, and no stretch of them is left in the training file.
"""

import heapq
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path

import zstandard

from glotta.adapting.blocks import Block, Overlaps, blocks_of
from glotta.console import counted, listed, log
from glotta.errors import UserError
from glotta.language import Language, Wanted, main_languages
from glotta.records import Document, Texts
from glotta.storage import as_type, atomic

_LEAST_CHARACTERS = 2000
_BLOCK_BYTES = 2048
_LEAST_PASSAGES = 8
_SAMPLED_BLOCKS = 256
_HELD_SHARE = 0.05  # at most, of passages and again of the rest of their documents
_SOURCE_SHARE = 0.1  # the largest source that is held out whole
_LEAST_SOURCES = 3  # of two, the smaller is often the one that matters
_FOREIGN_SHARE = 0.15  # of the text, beyond which the user is told of other languages
_LONGEST_RECORD = 1 << 20  # bytes; a longer document becomes several


@dataclass(frozen=True)
class HeldOut:
    """What kind of text the passages are."""

    are_whole_documents: bool = False
    other_source: str | None = None  # the name of a source that is held out whole


@dataclass(frozen=True)
class Split:
    """The training file and the held-out files of one text."""

    folder: Path
    name: str  # "text" or "replay", as the flag
    held_bytes: int

    @property
    def train(self) -> Path:
        return self.folder / f"{self.name}.jsonl.zst"

    @property
    def held_out(self) -> Path:
        return self.folder / f"{self.name}-held-out.jsonl"

    @property
    def other_source(self) -> Path:
        return self.folder / f"{self.name}-other-source.jsonl"

    @property
    def unseen(self) -> Path:
        """What the adaptations before this one held out."""
        return self.folder / f"{self.name}-held-out-earlier.jsonl"

    @property
    def facts(self) -> HeldOut:
        file = self.held_out.with_suffix(".json")
        return as_type(HeldOut, atomic.read_json(file)) if file.exists() else HeldOut()

    def training_text(self) -> Iterator[Document]:
        return Texts.of(self.train, skip_bad_records=False).documents("Sampling")

    def all_held_out(self) -> list[str]:
        return list(
            dict.fromkeys(
                text for file in (self.held_out, self.other_source, self.unseen) for text in passages_in(file)
            )
        )

    def write(self, texts: Texts, wanted: Wanted | None = None, unseen: Sequence[str] = ()) -> None:
        """Write the files. `wanted` is the language to measure, by default the main one. `unseen` stays out too."""
        survey = _Survey.of(_Corpus(texts, self.name, _BLOCK_BYTES))
        if survey.characters < _LEAST_CHARACTERS:
            raise UserError(
                f"--{self.name} holds {survey.characters:,} characters: too few to train on and to measure on.",
                f"Give at least {_LEAST_CHARACTERS:,}, and better millions.",
            )
        budget = min(self.held_bytes, round(_HELD_SHARE * survey.sizes.total()))
        if (size := max(_LEAST_CHARACTERS // 100, budget // _LEAST_PASSAGES)) < _BLOCK_BYTES:
            survey = _Survey.of(replace(survey.corpus, block_bytes=size, is_quiet=True))
        choice = _Choice.of(survey, self._in_main_language(survey.sample, wanted), budget)

        kept_out = [block.text for block in choice.passages + choice.of_other_source] + [
            text.encode() for text in unseen
        ]
        copied = self._write_training(survey.corpus, choice, Overlaps(kept_out, survey.corpus.block_bytes))
        for file, blocks in ((self.held_out, choice.passages), (self.other_source, choice.of_other_source)):
            _write_passages(file, (block.text.decode() for block in blocks))
        _write_passages(self.unseen, unseen)
        other = None if choice.source is None else texts.sources[choice.source].label
        facts = HeldOut(all(block.document in choice.documents for block in choice.passages), other)
        atomic.write_json(self.held_out.with_suffix(".json"), asdict(facts))
        self._report(choice, facts, copied / survey.sizes.total())

    def _in_main_language(self, sample: list[Block], wanted: Wanted | None) -> list[Block]:
        texts = [block.text.decode() for block in sample]
        wanted = wanted or Wanted.like(texts)
        own = [block for block, text in zip(sample, texts, strict=True) if wanted.accepts(text)]
        if not own:
            log.warning("None of --%s seems to be in %s, so it is measured in whatever language.", self.name, wanted)
        elif (share := 1 - len(own) / len(sample)) >= _FOREIGN_SHARE and self.name == "text":
            others: list[Language] = main_languages(block.text.decode() for block in sample if block not in own)
            log.warning(
                "--text is in several languages: about %.0f%% is not in %s%s. That is learned, but not measured.",
                *(100 * share, wanted, f", but in {listed(each.name for each in others)}" if others else ""),
            )
        return own or sample

    def _write_training(self, corpus: "_Corpus", choice: "_Choice", overlaps: Overlaps) -> int:
        """Returns how many bytes are left out for repeating held-out text."""
        held, copied, kept = {block.number for block in choice.passages}, 0, 0

        def run_of(block: Block) -> tuple[int, int] | None:
            is_held = block.number in held or block.document in choice.documents or block.source == choice.source
            return None if is_held else (block.document, block.number * corpus.block_bytes // _LONGEST_RECORD)

        with zstandard.open(self.train, "wt", encoding="utf-8") as file:
            for run, blocks in groupby(corpus.blocks("Splitting"), run_of):
                texts = [block.text for block in blocks] if run else []
                text = b"".join(map(overlaps.removed_from, texts))
                copied += sum(map(len, texts)) - len(text)
                kept += file.write(_line(text.decode())) if text.strip() else 0
        if not kept:
            raise UserError(
                f"--{self.name} repeats itself, so that none of it can be held out.", "Give more varied text."
            )
        return copied

    def _report(self, choice: "_Choice", facts: HeldOut, copied: float) -> None:
        passages = counted(len(choice.passages), "passage")
        whole = f", with {counted(len(choice.documents), 'whole document')}" if choice.documents else ""
        source = f", and all of {facts.other_source}" if facts.other_source else ""
        log.info("Held out of --%s: %s%s%s.", self.name, passages, whole, source)
        if copied:
            say = log.warning if copied > _HELD_SHARE else log.info
            say("Left out of training too: %.2g%% of --%s, which repeats held-out text.", 100 * copied, self.name)


def splits_in(folder: Path) -> tuple[Split, Split]:
    """The splits of the new language's text and of the replay text."""
    return Split(folder, "text", 32_000), Split(folder, "replay", 16_000)


def passages_in(file: Path) -> list[str]:
    lines = file.read_text("utf-8").split("\n")[:-1] if file.exists() else []
    return [json.loads(line)["text"] for line in lines]


@dataclass(frozen=True)
class _Corpus:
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
class _Survey:
    corpus: _Corpus
    characters: int
    sizes: Counter[int]  # the bytes of each source
    sample: list[Block]  # in a random order, with every byte as likely as any other
    document_sizes: dict[int, int]  # of those in the sample

    @classmethod
    def of(cls, corpus: _Corpus) -> "_Survey":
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
class _Choice:
    passages: list[Block]
    documents: set[int]  # that are held out whole
    source: int | None  # likewise
    of_other_source: list[Block]

    @classmethod
    def of(cls, survey: _Survey, candidates: list[Block], budget: int) -> "_Choice":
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
            return sizes[block.document] <= _HELD_SHARE * total / _LEAST_PASSAGES

        others = [block for block in candidates if block.source != source]
        passages = _first(sorted(others, key=lambda block: (copies[block.number], not is_small(block))), budget)
        documents, spared = set(), 0
        for block in filter(is_small, passages):
            if (spared := spared + sizes[block.document]) <= 2 * _HELD_SHARE * total:
                documents.add(block.document)
        return cls(passages, documents, source, of_source)


def _spare_source(sizes: Counter[int], candidates: list[Block]) -> int | None:
    """The smallest source that has enough passages to be measured on, if it is small enough to do without."""
    passages = Counter(block.source for block in candidates)
    spare = (
        each for each in passages if passages[each] >= _LEAST_PASSAGES and sizes[each] <= _SOURCE_SHARE * sizes.total()
    )
    return (
        min(spare, key=sizes.__getitem__, default=None) if len(sizes) >= _LEAST_SOURCES and len(passages) > 1 else None
    )


def _first(blocks: list[Block], budget: int) -> list[Block]:
    ends = enumerate(accumulate(len(block.text) for block in blocks))
    return blocks[: next((max(1, count) for count, end in ends if end > budget), len(blocks))]


def _write_passages(file: Path, texts: Iterable[str]) -> None:
    if lines := "".join(map(_line, texts)):
        file.write_text(lines, encoding="utf-8", newline="\n")


def _line(text: str) -> str:
    return json.dumps({"text": text}, ensure_ascii=False) + "\n"
