"""Direct preference optimization (Rafailov et al., 2023), without a second model."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.data import Example, MicroBatch, Unit
from glotta.hardware import to_device
from glotta.objectives.base import Defaults, Loss, Objective, RandomKey, Score, ScoreEach
from glotta.objectives.causal import shifted
from glotta.tokenizer import RunTokenizer


class Dpo(Objective):
    """The reference log-probabilities are computed once, with the starting weights, and kept in the run folder."""

    name = "dpo"
    record_kind = "pairs"
    defaults = Defaults(lora_rate=2e-5, chat_rate=1e-6)
    options: ClassVar = {"dpo_beta": 0.1}
    keeps_dropout = False  # the reference is scored without it, so it would pass for a change of policy
    metrics = ("reward_margin", "reward_accuracy")
    segments_per_unit = 2
    preparation = "Scoring the reference"
    state_file = "reference.safetensors"

    def __init__(self, tokenizer: RunTokenizer, dpo_beta: float) -> None:
        self._beta = dpo_beta
        self._reference: dict[int, float] = {}  # each answer's log-probability, by its key

    def units(self, example: Example, key: RandomKey) -> list[Unit]:
        return [tuple(map(shifted, example.segments))]

    def weight(self, units: Sequence[Unit]) -> int:
        return len(units)

    def loss(self, units: MicroBatch, score: Score) -> Loss:
        answers = [answer for pair in units for answer in pair]
        log_probs = _log_probs(score(answers, summed=False).split([answer.targets for answer in answers]))
        reference = np.array([self._reference[answer.key] for answer in answers])
        rewards = self._beta * (log_probs - to_device(reference, log_probs.device, log_probs.dtype))
        chosen, rejected = rewards.view(-1, 2).unbind(1)
        margins = chosen - rejected
        metrics = {"reward_margin": margins.sum(), "reward_accuracy": (margins > 0).sum()}
        return Loss(-F.logsigmoid(margins).sum(), metrics)

    def prepare(self, examples: Sequence[Example], score: ScoreEach) -> None:
        answers = {answer.key: answer for pair in examples for answer in map(shifted, pair.segments)}
        if missing := {key: answer for key, answer in answers.items() if key not in self._reference}:
            self._reference |= zip(missing, _log_probs(score(list(missing.values()))).tolist(), strict=True)

    def state(self) -> dict[str, np.ndarray]:
        return {"keys": np.array(list(self._reference), np.int64), "log_probs": np.array([*self._reference.values()])}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._reference = dict(zip(state["keys"].tolist(), state["log_probs"].tolist(), strict=True))


def _log_probs(token_losses: Sequence[Tensor]) -> Tensor:
    return -torch.stack([losses.sum() for losses in token_losses])
