"""Measuring a model, with one module for each task. The modules named in `__all__` load PyTorch."""

from glotta.evaluation.dataset import Dataset, collect, read_scorable
from glotta.evaluation.fertility import Tally, TokenizerStats, measure_fertility
from glotta.evaluation.registry import OpenTask, TaskOptions, open_task, read_choices, require_task_name, takes
from glotta.evaluation.result import TITLES, Difference, Evaluation, Outcome, difference, shown, shown_difference
from glotta.evaluation.scores import Score, ratio
from glotta.evaluation.suites import EVERY_SUITE, names_suites
from glotta.evaluation.totals import Totals

__all__ = [
    "EVERY_SUITE",
    "TITLES",
    "Dataset",
    "Difference",
    "Evaluation",
    "OpenTask",
    "Outcome",
    "Score",
    "Tally",
    "TaskOptions",
    "TokenizerStats",
    "Totals",
    "collect",
    "difference",
    "harness",
    "measure_fertility",
    "names_suites",
    "open_task",
    "ratio",
    "read_choices",
    "read_scorable",
    "require_task_name",
    "scoring",
    "shown",
    "shown_difference",
    "takes",
    "tasks",
]
