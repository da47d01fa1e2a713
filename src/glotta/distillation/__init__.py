"""Learning from a teacher: its likeliest tokens are stored beforehand, and the loss is the KL divergence from them."""

from glotta.distillation.objective import Distillation
from glotta.distillation.teacher import Teacher

__all__ = ["Distillation", "Teacher"]
