"""Direct preference optimization (Rafailov et al., 2023), without a second model."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from glotta.data import Example, MicroBatch, Segment, Unit
from glotta.fastpath import Scorer
from glotta.objectives.base import Objective
from glotta.objectives.causal import shifted


class Dpo(Objective):
    counts = "pairs"

    def __init__(self, scorer: Scorer, beta: float) -> None:
        super().__init__(scorer)
        self._beta = beta
        # By `key_of`: each answer's log-probability under the weights that training began with.
        self.reference: dict[int, float] = {}
        _without_dropout(scorer.model)

    def units(self, example: Example, key: Sequence[int]) -> list[Unit]:
        return [tuple(map(shifted, example.segments))]

    def weight(self, units: Sequence[Unit]) -> int:
        return len(units)

    def loss(self, units: MicroBatch) -> Tensor:
        answers = [answer for pair in units for answer in pair]
        log_probs = log_probs_of(answers, self.scorer(answers, summed=False))
        reference = np.array([self.reference[key_of(answer)] for answer in answers])
        rewards = self._beta * (log_probs - self.scorer.tensor(reference, log_probs.dtype))
        chosen, rejected = rewards.view(-1, 2).unbind(1)
        return -F.logsigmoid(chosen - rejected).sum()


def log_probs_of(answers: Sequence[Segment], token_losses: Tensor) -> Tensor:
    return -torch.stack([losses.sum() for losses in token_losses.split([answer.targets for answer in answers])])


def key_of(answer: Segment) -> int:
    return xxhash.xxh3_64_intdigest(answer.tokens.tobytes() + answer.labels.tobytes()) >> 1


def _without_dropout(model: nn.Module) -> None:
    """The reference is scored without dropout, so the model's own would pass for a change of policy."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        for attribute, value in list(vars(module).items()):
            if attribute.endswith("dropout") and isinstance(value, float):
                setattr(module, attribute, 0.0)
