"""Runs a planned job: set-up, the loop, checkpoints and progress."""

from glotta.training.run import RunRequest, train_run

__all__ = ["RunRequest", "train_run"]
