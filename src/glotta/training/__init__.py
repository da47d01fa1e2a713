"""Runs a planned job: set-up, the loop, checkpoints and progress."""

from glotta.training.run import train_run

__all__ = ["train_run"]
