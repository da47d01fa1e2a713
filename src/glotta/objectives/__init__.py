"""What is learned. Objectives differ in their examples and their loss, and in nothing else."""

from glotta.objectives.base import Objective
from glotta.objectives.causal import Causal
from glotta.objectives.dpo import Dpo
from glotta.objectives.masked import Masked, Masker

__all__ = ["Causal", "Dpo", "Masked", "Masker", "Objective"]
