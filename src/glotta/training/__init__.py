"""Runs a planned job: set-up, the loop, checkpoints and progress."""

from glotta.training.interim.holding import hold_checkpoint
from glotta.training.interim.keeping import keep_base, kept_base, with_models
from glotta.training.interim.writing import write_as_run
from glotta.training.run import RunRequest, train_run
from glotta.training.timing import time_steps

__all__ = [
    "RunRequest",
    "hold_checkpoint",
    "keep_base",
    "kept_base",
    "time_steps",
    "train_run",
    "with_models",
    "write_as_run",
]
