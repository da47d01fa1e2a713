"""summary.json: what each step did to each source."""

from bisect import insort
from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from glotta.corpus.steps import Step
from glotta.runs import CorpusFolder
from glotta.storage import refusing_damage


class Counts(BaseModel):
    removed: int = 0  # documents
    cut: int = 0  # documents that lost a part
    changed: int = 0
    characters: int = 0  # of what was removed and cut

    def add(self, other: "Counts") -> None:
        for key, value in other:
            setattr(self, key, getattr(self, key) + value)


class Sample(BaseModel):
    id: str
    reason: str
    before: str  # the start of what was removed or cut, or the place of a change
    after: str = ""
    lot: int  # those with the lowest are shown


class Tally(BaseModel):
    """What one step has done, in one task or in all."""

    sources: dict[str, Counts] = {}
    samples: list[Sample] = []

    def total(self) -> Counts:
        total = Counts()
        for counts in self.sources.values():
            total.add(counts)
        return total

    def add(self, other: "Tally", step: Step) -> None:
        for source, counts in other.sources.items():
            self.sources.setdefault(source, Counts()).add(counts)
        for sample in other.samples:
            self.show(sample, step)

    def has_room_for(self, lot: int, step: Step) -> bool:
        return len(self.samples) < _most_samples(step) or lot < self.samples[-1].lot

    def show(self, sample: Sample, step: Step) -> None:
        insort(self.samples, sample, key=lambda each: each.lot)
        del self.samples[_most_samples(step) :]


def _most_samples(step: Step) -> int:
    return 1000 if step is Step.UNREADABLE else 8  # what cannot be read is listed, and not sampled


class Size(BaseModel):
    documents: int = 0
    characters: int = 0


class StepSummary(Counts):
    name: Step
    skipped: str | None  # why it did not run
    samples: list[Sample]


class SourceSummary(BaseModel):
    read: Size
    kept: Size
    steps: dict[Step, Counts]

    @classmethod
    def of(cls, kept: Iterable[Size], steps: dict[Step, Counts]) -> "SourceSummary":
        total = sum((Counter(dict(size)) for size in kept), Counter[str]())
        read = Size(
            documents=total["documents"] + sum(counts.removed for counts in steps.values()),
            characters=total["characters"] + sum(counts.characters for counts in steps.values()),
        )
        return cls(read=read, kept=Size(**total), steps=steps)


class CorpusSummary(BaseModel):
    """Characters are those of plain text: markup is not counted, and neither is what a repair changes."""

    language: str | None  # its code: the one that was given, or else the corpus's main one
    about_language: str
    read: Size
    kept: Size
    steps: list[StepSummary]
    sources: dict[str, SourceSummary]
    limits: dict[str, float]  # of the junk and repetition filters, for this corpus

    @classmethod
    def of(cls, folder: CorpusFolder) -> "CorpusSummary":
        folder.require_finished()
        with refusing_damage(folder.summary_file, "Prepare the corpus again with --restart."):
            return cls.model_validate_json(folder.summary_file.read_bytes())

    def step(self, name: Step) -> StepSummary:
        return next(step for step in self.steps if step.name == name)
