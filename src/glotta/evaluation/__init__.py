"""Measuring a model, with one module for each task. The modules named in `__all__` load PyTorch."""

from glotta.evaluation.dataset import Dataset, collect, read_scorable
from glotta.evaluation.fertility import Tally, TokenizerStats, measure_fertility
from glotta.evaluation.result import Evaluation
from glotta.evaluation.totals import Totals

__all__ = [
    "Dataset",
    "Evaluation",
    "Tally",
    "TokenizerStats",
    "Totals",
    "collect",
    "harness",
    "last_word",
    "likelihood",
    "measure_fertility",
    "read_scorable",
]
