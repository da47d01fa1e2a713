"""The KL divergence from a teacher, of which only the likeliest tokens are known.

The teacher's other tokens count together, as one more. So the loss and its gradient are zero where the student equals
the teacher, which they would not be if the likeliest were made to sum to 1.

Shapes: T target tokens, V vocabulary, K likeliest tokens.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class SoftLabels:
    """What to predict at each target. Scaling a row's probabilities scales its loss."""

    ids_TK: Tensor  # distinct within a row
    probabilities_TK: Tensor
    rest_T: Tensor  # the probability of all the teacher's other tokens
    vocabulary: int  # the teacher's. It gives no probability to a token that the student has beyond that

    def __getitem__(self, rows: slice) -> Self:
        return replace(
            self, ids_TK=self.ids_TK[rows], probabilities_TK=self.probabilities_TK[rows], rest_T=self.rest_T[rows]
        )

    def to(self, device: torch.device) -> Self:
        ids, probabilities, rest = (each.to(device) for each in (self.ids_TK, self.probabilities_TK, self.rest_T))
        return replace(self, ids_TK=ids, probabilities_TK=probabilities, rest_T=rest)

    @property
    def weights_T(self) -> Tensor:
        return self.probabilities_TK.sum(1) + self.rest_T


def plain_divergence(logits_TV: Tensor, labels: SoftLabels) -> Tensor:
    """Each row's divergence, for autograd."""
    logs_TV = logits_TV.log_softmax(1)
    others_TV = logs_TV.scatter(1, labels.ids_TK, torch.finfo(logs_TV.dtype).min)
    return _summed(labels, logs_TV.gather(1, labels.ids_TK), others_TV[:, : labels.vocabulary].logsumexp(1))


def divergence_in_place(logits_TV: Tensor, labels: SoftLabels, *, gradients: bool) -> Tensor:
    """The same, with no copy of the logits. With `gradients`, it overwrites them with their gradient."""
    behind_TK = logits_TV.gather(1, labels.ids_TK) - logits_TV.amax(1, keepdim=True)
    probabilities_TV = torch.softmax(logits_TV, dim=1, out=logits_TV)
    logs_TK = behind_TK + probabilities_TV.amax(1, keepdim=True).log()  # since a probability may underflow
    others_TV = probabilities_TV.scatter_(1, labels.ids_TK, 0)[:, : labels.vocabulary]
    rest_T, weights_T = others_TV.sum(1).clamp(min=torch.finfo(logits_TV.dtype).tiny ** 0.5), labels.weights_T
    if gradients:
        others_TV *= (weights_T - labels.rest_T / rest_T)[:, None]
        probabilities_TV[:, labels.vocabulary :] *= weights_T[:, None]
        probabilities_TV.scatter_(1, labels.ids_TK, weights_T[:, None] * logs_TK.exp() - labels.probabilities_TK)
    return _summed(labels, logs_TK, rest_T.log())


def _summed(labels: SoftLabels, logs_TK: Tensor, log_rest_T: Tensor) -> Tensor:
    wanted = torch.cat([labels.probabilities_TK, labels.rest_T[:, None]], dim=1)
    found = torch.cat([logs_TK, log_rest_T[:, None]], dim=1)
    return (torch.xlogy(wanted, wanted / labels.weights_T[:, None]) - wanted * found).sum(1)
