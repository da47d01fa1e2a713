"""Measuring a model, with one module for each task. The modules named in `__all__` load PyTorch."""

from glotta.evaluation.dataset import Dataset, collect, read_scorable
from glotta.evaluation.fertility import Tally, TokenizerStats
from glotta.evaluation.result import Evaluation

__all__ = [
    "Dataset",
    "Evaluation",
    "Tally",
    "TokenizerStats",
    "collect",
    "harness",
    "last_word",
    "likelihood",
    "loss",
    "read_scorable",
]
