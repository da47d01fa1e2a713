"""Benchmark tasks, run by lm-eval on a model that glotta has loaded."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from glotta.errors import UserError, did_you_mean, first_line
from glotta.inference.language_model import LanguageModel
from glotta.runs import hub

_BATCH_SIZE = 8  # on a GPU. lm-eval keeps the logits of a whole batch, and a CPU gains little by one


class Harness:
    """A set of lm-eval tasks, loaded once and run on any number of models."""

    def __init__(self, names: Sequence[str], include_path: Path | None, limit: int | None) -> None:
        """Finds the tasks and fetches their data, so that a mistake shows before any weights load."""
        self._names, self._limit, self._manager = list(names), limit, _manager(names, include_path)
        for name in names:
            if name not in self._manager.all_tasks:
                raise UserError(
                    f'lm-eval has no task "{name}".{did_you_mean(name, self._manager.all_tasks)}',
                    "List the tasks with `lm-eval ls tasks`, or give the folder of your own as --include-path.",
                )
            self._check(name)

    def run(self, model: LanguageModel) -> dict[str, dict[str, float]]:
        """The model's scores, by task and metric."""
        batch_size = 1 if model.device.type == "cpu" else _BATCH_SIZE
        with _without_warnings("lm_eval.models.huggingface"):  # about being given a model that is already loaded
            wrapped = HFLM(
                model.load(),
                backend="causal",
                tokenizer=model.tokenizer,
                batch_size=batch_size,
                mixed_precision_dtype=model.autocast,
            )
        with redirect_stdout(sys.stderr), hub.offline(hub.is_away()):
            found = simple_evaluate(
                model=wrapped, tasks=list(self._names), task_manager=self._manager, limit=self._limit, log_samples=False
            )
        return {task: metrics for task, row in found["results"].items() if (metrics := _metrics(row))}

    def _check(self, name: str) -> None:
        try:
            with redirect_stdout(sys.stderr), hub.offline(hub.is_away()):
                tasks = self._manager.load([name])["tasks"]
        except Exception as error:  # a task is a program, and its data may come from anywhere
            raise UserError(
                f'lm-eval cannot load the task "{name}": {type(error).__name__}: {first_line(error)}',
                "Check its definition, and that its data can be reached.",
            ) from None
        if any(getattr(task, "UNSAFE_CODE", False) for task in tasks.values()):
            raise UserError(f'The task "{name}" runs code that the model writes.', "Run it with lm-eval, in a sandbox.")


def _manager(names: Sequence[str], include_path: Path | None) -> TaskManager:
    """A task manager that knows `names`.

    It skips the slow indexing of the thousands of built-in tasks if only the user's own are asked for.
    """
    if include_path:
        own = TaskManager(include_path=include_path, include_defaults=False)
        if set(names) <= set(own.all_subtasks):
            return own
    return TaskManager(include_path=include_path)


def _metrics(row: dict[str, Any]) -> dict[str, float]:
    """The scores in one task's results. lm-eval keys them "metric,filter"; its other keys describe the task."""
    scores = {key: value for key, value in row.items() if "," in key and isinstance(value, int | float)}
    return {key.removesuffix(",none"): float(value) for key, value in scores.items()}


@contextmanager
def _without_warnings(logger_name: str) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
