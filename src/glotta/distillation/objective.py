"""Next-token prediction, in which some sources' loss is the KL divergence from their teacher."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from glotta.data import Example, MicroBatch, Segment, Unit
from glotta.distillation.teacher import Teacher
from glotta.hardware import World
from glotta.objectives import Causal, Loss, RandomKey, Score
from glotta.storage import fingerprint


@dataclass(frozen=True)
class _OfSource(Segment):
    source: str = ""


class Distillation(Causal):
    has_perplexity = False
    has_bits_per_byte = False

    def __init__(self, teachers: Mapping[str, tuple[Teacher, float]]) -> None:
        """`teachers` has each taught source's teacher and the weight of its loss, by the source's name."""
        self._teachers = teachers

    def units(self, example: Example, key: RandomKey) -> list[Unit]:
        units = super().units(example, key)
        if example.source not in self._teachers:
            return units
        return [(_OfSource(segment.tokens, segment.labels, source=example.source),) for (segment,) in units]

    def loss(self, units: MicroBatch, score: Score) -> Loss:
        return Loss(score([self._with_predictions(segment) for (segment,) in units], summed=True))

    def consult(self, examples: Callable[[], Iterable[Example]], world: World) -> None:
        """Has each teacher in turn score its share of the run's `examples`, before the student takes the memory."""
        for teacher in dict.fromkeys(teacher for teacher, _ in self._teachers.values()):
            teacher.score(partial(self._segments_of, teacher, examples), world)

    def fingerprints(self) -> dict[str, str]:
        taught = [(teacher.fingerprint, weight) for teacher, weight in self._teachers.values()]
        return {"the teachers, or their weights": fingerprint(taught)}

    def _segments_of(self, teacher: Teacher, examples: Callable[[], Iterable[Example]]) -> Iterator[Segment]:
        names = {name for name, (its, _) in self._teachers.items() if its is teacher}
        taught = (example for example in examples() if example.source in names)
        return (segment for example in taught for (segment,) in self.units(example, (0, 0, 0)))

    def _with_predictions(self, segment: Segment) -> Segment:
        if not isinstance(segment, _OfSource):
            return segment
        teacher, weight = self._teachers[segment.source]
        return teacher.teaching(segment, weight)
