"""What is learned: one file for each objective, with its defaults, its records, its loss and its metrics."""

from glotta.objectives.base import Defaults, Loss, Objective
from glotta.objectives.causal import shifted
from glotta.objectives.module import LossModule
from glotta.objectives.registry import OBJECTIVES, register

__all__ = ["OBJECTIVES", "Defaults", "Loss", "LossModule", "Objective", "register", "shifted"]
