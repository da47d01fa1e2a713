"""Whether a model finds the right option likeliest: of a minimal pair's sentences, or of the answers to a question."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from glotta.data import Unit, labelled
from glotta.errors import UserError
from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import ratio, share
from glotta.evaluation.scoring import summed_losses
from glotta.inference.language_model import LanguageModel
from glotta.objectives import shifted
from glotta.records import Question
from glotta.storage import fingerprint
from glotta.tokenizer import Encoder, leading_ids


class Opening(NamedTuple):
    leading: list[int]  # what the tokenizer puts before any text
    start: int  # the token that stands before a text which nothing precedes


@dataclass(frozen=True)
class EncodedQuestions:
    """Questions in one model's tokens, ready to be scored by `eval` or in training."""

    data: Dataset[Question]
    units: list[Unit | None]  # a segment for each option. None for a question that exceeds the context
    counts: dict[str, int]

    @classmethod
    def of(cls, data: Dataset[Question], encoder: Encoder, opening: Opening, context: int | None, model: str) -> Self:
        units = [_unit(question, encoder, opening) for question in data.records]
        fitting = [unit if not context or max(map(len, unit)) <= context else None for unit in units]
        return cls(data, fitting, data.counts([unit is not None for unit in fitting], model, context))

    @property
    def fingerprint(self) -> str:
        """A short hash of the questions, whatever the tokens."""
        return fingerprint([(each.text, each.options, each.label) for each in self.data.records])[:8]

    @property
    def fitting(self) -> list[Unit]:
        return [unit for unit in self.units if unit]

    def outcome(self, losses: Sequence[Sequence[float]]) -> Outcome:
        """The scores, given the summed loss of each option of each fitting question."""
        questions, remaining = self.data.records, iter(losses)
        found = [np.array(next(remaining)) if unit else None for unit in self.units]
        asked = list(zip(questions, found, strict=True))
        scores = {"accuracy": share(_is_right(question, nats) for question, nats in asked)}
        if questions[0].text:
            scores["accuracy_per_byte"] = share(_is_right(question, nats, by_byte=True) for question, nats in asked)
        chance = ratio([None if nats is None else (1 / len(nats), 1) for nats in found], is_cost=False)
        details = [
            question.record
            | ({} if nats is None else {"correct": _is_right(question, nats), "log_probabilities": (-nats).tolist()})
            for question, nats in asked
        ]
        return Outcome(scores, self.counts, dict.fromkeys(scores, chance), details)


def measure_choice(model: LanguageModel, data: Dataset[Question]) -> Outcome:
    opening = Opening(leading_ids(model.tokenizer), model.require_start_id())
    encoded = EncodedQuestions.of(data, model.encoder, opening, model.context, model.name)
    losses = summed_losses(model, model.encoder, encoded.fitting)
    if any(np.isnan(each).any() for each in losses):
        raise UserError(
            f"{model.name} gives likelihoods that are not numbers.", "Check its weights, or try --device cpu."
        )
    return encoded.outcome(losses)


def _unit(question: Question, encoder: Encoder, opening: Opening) -> Unit:
    """Each option after the question. A token that spans both is the option's."""
    if question.text:
        wholes = [opening.leading + encoder.encode_text(f"{question.text} {option}") for option in question.options]
        asked = opening.leading + encoder.encode_text(question.text)
        shared = len(os.path.commonprefix([asked, *(ids[:-1] for ids in wholes)]))  # noqa: RUF071
    else:
        wholes, shared = [encoder.encode_text(option) for option in question.options], 0
    if not all(wholes):
        raise UserError(f"{question.place}: the tokenizer has no tokens for a sentence.", "Remove the record.")
    if not shared:
        wholes, shared = [[opening.start, *ids] for ids in wholes], 1
    return tuple(shifted(labelled(np.array(ids), np.arange(len(ids)) >= shared)) for ids in wholes)


def _is_right(question: Question, nats: np.ndarray | None, *, by_byte: bool = False) -> bool | None:
    """A tie is not right."""
    if nats is None:
        return None
    costs = nats / [len(option.encode()) for option in question.options] if by_byte else nats
    return bool(costs[question.label] < np.delete(costs, question.label).min())
