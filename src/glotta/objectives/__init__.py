"""What is learned: one file for each objective, with its defaults, its records, its loss and its metrics."""

from glotta.objectives.base import Defaults, Loss, Objective, RandomKey, Score
from glotta.objectives.causal import Causal, shifted
from glotta.objectives.module import LossModule
from glotta.objectives.registry import OBJECTIVES, register

__all__ = [
    "OBJECTIVES",
    "Causal",
    "Defaults",
    "Loss",
    "LossModule",
    "Objective",
    "RandomKey",
    "Score",
    "register",
    "shifted",
]
