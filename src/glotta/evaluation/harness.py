"""Benchmark tasks, run by lm-eval on a model that glotta has loaded."""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from glotta.errors import UserError, did_you_mean, first_line
from glotta.evaluation.result import Reported
from glotta.evaluation.scores import Score, ratio, share
from glotta.evaluation.suites import for_language, names_suites
from glotta.inference.language_model import LanguageModel
from glotta.language import Language
from glotta.runs import hub

_BATCH_SIZE = 8  # on a GPU. lm-eval keeps the logits of a whole batch, and a CPU gains little by one
_ERRORS = 1.96  # standard errors on each side, in a 95% interval


class Harness:
    """A set of lm-eval tasks, loaded once and run on any number of models."""

    def __init__(
        self,
        names: list[str],
        include_path: Path | None,
        limit: int | None,
        language: Language | None,
        *,
        chat_template: bool,
    ) -> None:
        """Finds the tasks and fetches their data, so that a mistake shows before any weights load."""
        self._limit, self._chat_template, self._manager = limit, chat_template, _manager(names, include_path)
        if language and names_suites(names):
            names = for_language(names, language, self._manager.all_tasks)
        self._names = names
        for name in names:
            if name not in self._manager.all_tasks:
                raise UserError(
                    f'lm-eval has no task "{name}".{did_you_mean(name, self._manager.all_tasks)}',
                    "List the tasks with `lm-eval ls tasks`, or give the folder of your own as --include-path.",
                )
            self._check(name)

    def require_usable(self, models: list[LanguageModel]) -> None:
        if self._chat_template and (plain := [model.name for model in models if not model.chat]):
            raise UserError(f"{plain[0]} is not tuned to chat.", "Score it without --chat-template.")

    def run(self, model: LanguageModel) -> dict[str, dict[str, Reported]]:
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
                model=wrapped,
                tasks=list(self._names),
                task_manager=self._manager,
                limit=self._limit,
                apply_chat_template=self._chat_template,
            )
        return {task: metrics for task in found["results"] if (metrics := _metrics(found, task))}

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


def _metrics(found: dict[str, Any], task: str) -> dict[str, Reported]:
    """The scores of a task or a group. lm-eval keys them "metric,filter"; its other keys describe the task."""
    row = {key: value for key, value in found["results"][task].items() if "," in key and isinstance(value, int | float)}
    metrics = {}
    for key, value in row.items():
        metric, _, cleaning = key.partition(",")
        samples = [each for each in _samples(found, task) if each["filter"] == cleaning and metric in each]
        is_cost = found["higher_is_better"].get(task, {}).get(metric) is False
        score, error = (
            _score([each[metric] for each in samples], value, is_cost),
            row.get(f"{metric}_stderr,{cleaning}"),
        )
        interval = list(score.interval()) if score else error and [value - _ERRORS * error, value + _ERRORS * error]
        has_options = metric.startswith("acc") and samples and all(len(each["arguments"]) > 1 for each in samples)
        chance = fmean(1 / len(each["arguments"]) for each in samples) if has_options else None
        metrics[key.removesuffix(",none")] = Reported(float(value), interval or None, score, chance)
    return metrics


def _samples(found: dict[str, Any], task: str) -> list[dict[str, Any]]:
    """A task's examples, or those of all the tasks in a group."""
    parts = found["group_subtasks"].get(task) or ()
    return [each for part in parts for each in _samples(found, part)] if parts else found["samples"].get(task, [])


def _score(values: list[Any], reported: float, is_cost: bool) -> Score | None:
    """The examples as a share, a mean or bits per byte: whichever gives what lm-eval has reported, if any does."""
    if all(isinstance(each, int | float) for each in values):
        is_share = set(values) <= {0, 1}
        means = [(each, 1) for each in values]
        score = (
            share(values, is_cost=is_cost) if is_share else ratio(means, is_cost=is_cost, bounds=(-math.inf, math.inf))
        )
    elif all(isinstance(each, tuple) and isinstance(each[0], float) and len(each) == 2 for each in values):
        score = ratio([(-likelihood / math.log(2), size) for likelihood, size in values], is_cost=is_cost)
    else:
        return None
    return score if math.isclose(score.value, reported, abs_tol=1e-9) else None


@contextmanager
def _without_warnings(logger_name: str) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
