"""What is learned. Objectives differ in their examples and their loss, and in nothing else."""

from glotta.objectives.base import Objective
from glotta.objectives.causal import Causal, shifted
from glotta.objectives.dpo import Dpo, key_of, log_probs_of
from glotta.objectives.masked import Masked, Masker

__all__ = ["Causal", "Dpo", "Masked", "Masker", "Objective", "key_of", "log_probs_of", "shifted"]
