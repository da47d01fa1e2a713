"""What is learned. Objectives differ in their examples and their loss, and in nothing else."""

from glotta.objectives.base import Objective
from glotta.objectives.causal import Causal

__all__ = ["Causal", "Objective"]
