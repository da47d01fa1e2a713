"""`glotta eval`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

from glotta.api.interim import open_language_model
from glotta.api.scope import command_scope
from glotta.errors import UserError
from glotta.evaluation import Evaluation, collect, read_scorable
from glotta.extras import require_extra
from glotta.recipe import Source
from glotta.records import ColumnNames, read_last_words, source_at

if TYPE_CHECKING:
    from glotta.inference.language_model import LanguageModel

PathLike = str | os.PathLike[str]
Task = Literal["loss", "last-word"]


class _Options(TypedDict, total=False):
    columns: ColumnNames
    task: Task
    harness: str | Sequence[str]
    include_path: PathLike | None
    limit: int | None
    skip_bad_records: bool
    device: str
    quantize: str | None
    trust_remote_code: bool
    allow_pickle: bool
    allow_changed_base: bool


@overload
def evaluate(model: PathLike, data: PathLike | None = None, **options: Unpack[_Options]) -> Evaluation: ...
@overload
def evaluate(
    model: list[str] | list[Path] | list[PathLike] | tuple[PathLike, ...],
    data: PathLike | None = None,
    **options: Unpack[_Options],
) -> list[Evaluation]: ...
@command_scope()
def evaluate(
    model: PathLike | Sequence[PathLike],
    data: PathLike | None = None,
    *,
    columns: ColumnNames = None,
    task: Task = "loss",
    harness: str | Sequence[str] = (),
    include_path: PathLike | None = None,
    limit: int | None = None,
    skip_bad_records: bool = False,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> Evaluation | list[Evaluation]:
    """The scores of one model, or of each in a list: on `data`, on lm-eval's `harness` tasks, or on both.

    A model is a hub id, or the folder of a model, an adapter, a run or a checkpoint. `include_path` is a folder of task
    files for lm-eval. `limit` takes only the first records of the data and of each task. `columns`, `device` and
    `quantize` are as in `generate_file`.
    """
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    tasks = [name.strip() for name in (harness.split(",") if isinstance(harness, str) else harness) if name.strip()]
    folder = None if include_path is None else Path(include_path).expanduser()
    _check_arguments(names, data, task, tasks, folder, limit)
    if columns and data is None:
        raise UserError("--columns is for --data.", "Give that, or remove it.")
    source = None if data is None else source_at(data, columns)
    measure = source and _measurement(source, task, limit, skip_bad_records=skip_bad_records)
    from glotta.hardware import release_memory
    from glotta.model import Trust

    trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
    models = [open_language_model(name, trust, device, quantize) for name in names]
    for each in models:  # a fault in the last must not cost the time of the others
        each.weight_files()
    benchmarks = None
    if tasks:
        from glotta.evaluation.harness import Harness

        benchmarks = Harness(tasks, folder, limit)
    results = []
    for each in models:
        with each.in_use():
            result = measure(each) if measure else Evaluation(each.name)
            release_memory()  # modules refer to each other, so their weights outlive their last use
            if benchmarks:
                result = replace(result, harness=benchmarks.run(each))
                release_memory()
        results.append(replace(result, step=each.checkpoint_step))
    return results[0] if isinstance(model, str | os.PathLike) else results


def _check_arguments(
    names: Sequence[PathLike],
    data: PathLike | None,
    task: str,
    tasks: list[str],
    folder: Path | None,
    limit: int | None,
) -> None:
    if not names:
        raise UserError("There is no model to score.", "Give at least one.")
    if task not in ("loss", "last-word"):
        raise UserError(
            f'"{task}" is not a task.', "Choose loss or last-word, or name a task of lm-eval with --harness."
        )
    if data is None and (not tasks or task != "loss"):
        raise UserError("There is nothing to score on.", "Give --data FILE, or for a benchmark --harness TASK alone.")
    if limit is not None and limit < 1:
        raise UserError(f"--limit is {limit}.", "Give how many records to score, at least 1.")
    if folder and not tasks:
        raise UserError("--include-path is for lm-eval's tasks.", "Name one with --harness.")
    if folder and not folder.is_dir():
        raise UserError(f"{folder} is not a folder.", "Give --include-path the folder that holds the task's YAML file.")
    if tasks:
        require_extra("harness", "--harness")


def _measurement(
    source: Source, task: Task, limit: int | None, *, skip_bad_records: bool
) -> Callable[["LanguageModel"], Evaluation]:
    """Read the data, and return a function that scores a model on it.

    The data comes first, so that a bad record is reported without waiting for torch.
    """
    if task == "last-word":
        sentences = collect(source.path, read_last_words(source), limit, skip_bad_records=skip_bad_records)
        from glotta.evaluation.last_word import measure_last_word

        return partial(measure_last_word, data=sentences)
    records = collect(source.path, read_scorable(source), limit, skip_bad_records=skip_bad_records)
    from glotta.evaluation.likelihood import measure_likelihood

    return partial(measure_likelihood, data=records)
