"""Whether a chat model is still one: if its answers stop and keep to the language, and how far it has moved."""

from dataclasses import dataclass

import numpy as np

from glotta.adapting.measuring.english import ENGLISH_PROMPTS
from glotta.data import Segment, labelled
from glotta.distillation import Teacher
from glotta.evaluation import Score, collect, ratio
from glotta.evaluation.scoring import summed_losses
from glotta.evaluation.tasks.answers import measure_answers
from glotta.hardware import World, release_memory
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.language import Language, Wanted, sentences_of
from glotta.objectives import shifted
from glotta.records import ANSWER_KEY, Place, Prompt
from glotta.runs import Sample

_SHOWN_ANSWERS = 2
_QUESTION_CHARACTERS = range(16, 123)


@dataclass(frozen=True)
class Questions:
    """Prompts that no stage has trained on, and the language that their answers should be in."""

    texts: list[str]
    wanted: Wanted
    sampling: Sampling

    @classmethod
    def in_english(cls, count: int, sampling: Sampling) -> "Questions":
        return cls(ENGLISH_PROMPTS.read_text("utf-8").splitlines()[:count], Wanted(Language.of("en")), sampling)

    @classmethod
    def from_passages(cls, passages: list[str], wanted: Wanted, sampling: Sampling) -> "Questions":
        """A sentence of each, which is a question if it has one."""
        return cls([" ".join(_question_in(each).split()) for each in passages if each.strip()], wanted, sampling)

    def ask(self, model: LanguageModel) -> "Answered":
        release_memory()
        prompts = (
            Prompt(Place("a prompt"), {"prompt": text}, [{"role": "user", "content": text}]) for text in self.texts
        )
        outcome = measure_answers(
            model, collect("The prompts", prompts, None, skip_bad_records=False), self.wanted, self.sampling
        )
        chats = [
            (each["prompt"], each[ANSWER_KEY], each["stops"]) for each in outcome.details or () if ANSWER_KEY in each
        ]
        return Answered(outcome.scores["stop_rate"], outcome.scores["language_rate"], chats)


@dataclass(frozen=True)
class Answered:
    stop_rate: Score
    language_rate: Score
    chats: list[tuple[str, str, bool]]  # a prompt, its answer, and whether that stopped

    def samples(self) -> list[Sample]:
        shown = self.chats[:_SHOWN_ANSWERS]
        return [Sample(prompt=prompt, text=text, is_question=True, is_cut=not stops) for prompt, text, stops in shown]


def divergence(original: LanguageModel, result: LanguageModel, answered: Answered) -> Score:
    """The result's KL divergence from the original for each token, along the original's own answers."""
    teacher, generator = Teacher(original), Generator(original)
    segments = [_segment(generator, prompt, answer) for prompt, answer, _ in answered.chats]
    teacher.score(lambda: segments, World(original.device))
    units = [(teacher.teaching(each),) for each in segments]
    nats = summed_losses(result, result.encoder, units)
    return ratio([(each, segment.targets) for (each,), segment in zip(nats, segments, strict=True)], is_cost=True)


def _question_in(passage: str) -> str:
    whole = map(str.strip, sentences_of(passage)[1:])  # the passage may begin inside its first
    usable = (each for each in whole if len(each) in _QUESTION_CHARACTERS)
    return max(usable, key=lambda each: each[-1] in "?？؟", default=passage.strip()[:80])


def _segment(generator: Generator, prompt: str, answer: str) -> Segment:
    """Its last target is whatever follows the answer, such as the end of the turn."""
    asked = generator.encode_chat([{"role": "user", "content": prompt}])
    ids = np.append([*asked, *generator.model.encoder.encode_text(answer)][: generator.model.context], 0)
    return shifted(labelled(ids, np.arange(len(ids)) >= len(asked)))
