"""`glotta eval`."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

from glotta.api.command.interim import open_language_model
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.evaluation import (
    EVERY_SUITE,
    Evaluation,
    OpenTask,
    Outcome,
    TaskOptions,
    names_suites,
    open_task,
    require_task_name,
    takes,
)
from glotta.extras import require_extra
from glotta.inference import AnswerFile
from glotta.language import Language
from glotta.records import ColumnNames, Files, Texts, source_at

if TYPE_CHECKING:
    from glotta.evaluation.harness import Harness
    from glotta.inference.language_model import LanguageModel

PathLike = str | os.PathLike[str]
Task = Literal["loss", "last-word", "pairs", "choice", "translate", "answers"]


class _Options(TypedDict, total=False):
    columns: ColumnNames
    task: Task
    by: str | None
    language: str | None
    source_language: str | None
    language_sample: Files | None
    reference: PathLike | None
    max_new_tokens: int | None
    output: PathLike | None
    harness: str | Sequence[str]
    chat_template: bool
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
    by: str | None = None,
    language: str | None = None,
    source_language: str | None = None,
    language_sample: Files | None = None,
    reference: PathLike | None = None,
    max_new_tokens: int | None = None,
    output: PathLike | None = None,
    harness: str | Sequence[str] = (),
    chat_template: bool = False,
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

    A model is a hub id, or the folder of a model, an adapter, a run or a checkpoint. Each after the first is compared
    with that. `by` is a column to break the scores down by. `language` is the code of the wanted language, and without
    `data` chooses lm-eval's tasks. `language_sample` is text in it, for one that the identifier lacks. `reference` has
    the translations of the lines of `data`, which are in `source_language`.
    `output` is a new file for what each model did with each record.

    `include_path` is a folder of task files for lm-eval. `limit` takes only the first records of the data and of each
    task. `columns`, `device` and `quantize` are as in `generate_file`.
    """
    if not (names := [model] if isinstance(model, str | os.PathLike) else list(model)):
        raise UserError("There is no model to score.", "Give at least one.")
    if limit is not None and limit < 1:
        raise UserError(f"--limit is {limit}.", "Give how many records to score, at least 1.")
    wanted = None if language is None else Language.of(language)
    benchmarks = _names_in(harness) or ([EVERY_SUITE] if wanted and data is None and task == "loss" else [])
    folder = _check_harness(benchmarks, wanted, include_path, chat_template=chat_template)
    options = TaskOptions(
        limit=limit,
        skip_bad_records=skip_bad_records,
        by=by,
        language=None if names_suites(benchmarks) and not takes(task, "language") else wanted,
        source_language=None if source_language is None else Language.of(source_language),
        language_sample=None
        if language_sample is None
        else Texts.of(language_sample, skip_bad_records=skip_bad_records, name="--language-sample"),
        reference=None if reference is None else source_at(reference),
        max_new_tokens=max_new_tokens,
    )
    file = _details_file(output, task)
    if data is None:
        _require_no_data_needed(task, options, columns, has_benchmarks=bool(benchmarks))
    opened = None if data is None else open_task(task, source_at(data, columns), options)
    with file.claimed() if file else nullcontext():
        from glotta.model import Trust  # only now, so that a bad record is reported without waiting for torch

        trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
        models = [open_language_model(name, trust, device, quantize) for name in names]
        for each in models:  # a fault in the last must not cost the time of the others
            each.weight_files()
        suite = None
        if benchmarks:
            from glotta.evaluation.harness import Harness

            suite = Harness(benchmarks, folder, limit, wanted, chat_template=chat_template)
            suite.require_usable(models)
        results = _scored(models, opened, suite, file)
    return results[0] if isinstance(model, str | os.PathLike) else results


def _scored(
    models: list["LanguageModel"], task: OpenTask | None, harness: "Harness | None", file: AnswerFile | None
) -> list[Evaluation]:
    from glotta.hardware import release_memory

    outcomes, results = list[Outcome](), list[Evaluation]()
    for model in models:
        with model.in_use():
            outcome = task.measure(model) if task else Outcome({})
            release_memory()  # modules refer to each other, so their weights outlive their last use
            if file:
                file.write({"scored_model": model.name} | record for record in outcome.details or ())
            if harness:
                outcome = replace(outcome, harness=harness.run(model))
                release_memory()
        result = outcome.evaluation(model.name, outcomes[0] if outcomes else None, task.groups if task else None)
        outcomes.append(outcome)
        results.append(replace(result, step=model.checkpoint_step))
    return results


def _names_in(harness: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in (harness.split(",") if isinstance(harness, str) else harness) if name.strip()]


def _check_harness(
    tasks: list[str], language: Language | None, include_path: PathLike | None, *, chat_template: bool
) -> Path | None:
    """Returns the folder of the user's own tasks, if any."""
    for flag, is_given in {"--include-path": include_path is not None, "--chat-template": chat_template}.items():
        if is_given and not tasks:
            raise UserError(f"{flag} is for lm-eval's tasks.", "Name one with --harness.")
    folder = None if include_path is None else Path(include_path).expanduser()
    if folder and not folder.is_dir():
        raise UserError(f"{folder} is not a folder.", "Give --include-path the folder that holds the task's YAML file.")
    if EVERY_SUITE in tasks and not language:
        raise UserError("--harness names no task.", "Name some, or give --language CODE for those of a language.")
    if tasks:
        require_extra("harness", "--harness" if tasks != [EVERY_SUITE] else "--language without --data")
    return folder


def _require_no_data_needed(task: str, options: TaskOptions, columns: ColumnNames, *, has_benchmarks: bool) -> None:
    require_task_name(task)
    if task != "loss" or not has_benchmarks:
        raise UserError("There is nothing to score on.", "Give --data FILE, or for a benchmark --harness TASK alone.")
    if columns:
        raise UserError("--columns is for --data.", "Give that, or remove it.")
    if options.language:
        raise UserError("--language is for --data, or for whole suites.", "Remove it, or name one, such as belebele.")
    options.require_for(task)


def _details_file(output: PathLike | None, task: str) -> AnswerFile | None:
    if output is not None and task == "loss":
        raise UserError("--output is for a task with a result for each record.", "Remove it, or give another --task.")
    return None if output is None else AnswerFile(Path(output).expanduser())
