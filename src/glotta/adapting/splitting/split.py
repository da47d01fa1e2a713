"""The training file and the held-out files of a text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path

import zstandard

from glotta.adapting.splitting.blocks import Block, Overlaps
from glotta.adapting.splitting.choice import HELD_SHARE, LEAST_PASSAGES, Choice, Corpus, Survey
from glotta.console import counted, listed, log
from glotta.errors import UserError
from glotta.language import Language, Wanted, main_languages
from glotta.records import Document, Texts
from glotta.storage import as_type, atomic

_LEAST_CHARACTERS = 2000
_BLOCK_BYTES = 2048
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
        survey = Survey.of(Corpus(texts, self.name, _BLOCK_BYTES))
        if survey.characters < _LEAST_CHARACTERS:
            raise UserError(
                f"--{self.name} holds {survey.characters:,} characters: too few to train on and to measure on.",
                f"Give at least {_LEAST_CHARACTERS:,}, and better millions.",
            )
        budget = min(self.held_bytes, round(HELD_SHARE * survey.sizes.total()))
        if (size := max(_LEAST_CHARACTERS // 100, budget // LEAST_PASSAGES)) < _BLOCK_BYTES:
            survey = Survey.of(replace(survey.corpus, block_bytes=size, is_quiet=True))
        choice = Choice.of(survey, self._in_main_language(survey.sample, wanted), budget)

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

    def _write_training(self, corpus: Corpus, choice: Choice, overlaps: Overlaps) -> int:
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

    def _report(self, choice: Choice, facts: HeldOut, copied: float) -> None:
        passages = counted(len(choice.passages), "passage")
        whole = f", with {counted(len(choice.documents), 'whole document')}" if choice.documents else ""
        source = f", and all of {facts.other_source}" if facts.other_source else ""
        log.info("Held out of --%s: %s%s%s.", self.name, passages, whole, source)
        if copied:
            say = log.warning if copied > HELD_SHARE else log.info
            say("Left out of training too: %.2g%% of --%s, which repeats held-out text.", 100 * copied, self.name)


def splits_in(folder: Path) -> tuple[Split, Split]:
    """The splits of the new language's text and of the replay text."""
    return Split(folder, "text", 32_000), Split(folder, "replay", 16_000)


def passages_in(file: Path) -> list[str]:
    lines = file.read_text("utf-8").split("\n")[:-1] if file.exists() else []
    return [json.loads(line)["text"] for line in lines]


def _write_passages(file: Path, texts: Iterable[str]) -> None:
    if lines := "".join(map(_line, texts)):
        file.write_text(lines, encoding="utf-8", newline="\n")


def _line(text: str) -> str:
    return json.dumps({"text": text}, ensure_ascii=False) + "\n"
