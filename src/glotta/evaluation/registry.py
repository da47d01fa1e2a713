"""Opens each task of `glotta eval`. Its data is read and checked before PyTorch is imported, once for all models."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from glotta.console import listed, log
from glotta.errors import UserError, did_you_mean
from glotta.evaluation.copa import with_connectives
from glotta.evaluation.dataset import Dataset, T, collect, read_scorable
from glotta.evaluation.result import Outcome
from glotta.inference import Sampling
from glotta.language import Language, Wanted, main_languages
from glotta.recipe import Source
from glotta.records import (
    BadRecord,
    BadRecordPolicy,
    Question,
    Texts,
    groups_of,
    read_last_words,
    read_minimal_pairs,
    read_questions,
    read_translations,
    stream_prompts,
)

if TYPE_CHECKING:
    from glotta.inference.language_model import LanguageModel

Measure = Callable[["LanguageModel"], Outcome]


@dataclass(frozen=True)
class TaskOptions:
    """The flags of `glotta eval` that bear on a task. Each task says in `_TASKS` which it takes."""

    limit: int | None = None
    skip_bad_records: bool = False
    alternative: str = BadRecordPolicy.alternative  # how the user may have bad records skipped
    by: str | None = None
    language: Language | None = None
    source_language: Language | None = None
    language_sample: Texts | None = None
    reference: Source | None = None
    max_new_tokens: int | None = None

    def require_for(self, task: str) -> None:
        """Refuses an option that the task would ignore."""
        require_task_name(task)
        for option in ("by", "language", "source_language", "language_sample", "reference", "max_new_tokens"):
            if getattr(self, option) is not None and not takes(task, option):
                flag, others = f"--{option.replace('_', '-')}", listed(name for name in _TASKS if takes(name, option))
                raise UserError(f"{flag} is of no use to the task {task}.", f"Remove it, or give --task {others}.")

    def collect(self, source: Source, items: Iterable[T | BadRecord]) -> Dataset[T]:
        return collect(
            source.path, items, self.limit, skip_bad_records=self.skip_bad_records, alternative=self.alternative
        )


@dataclass(frozen=True)
class OpenTask:
    measure: Measure
    groups: list[str] | None  # of each example, with --by


def open_task(name: str, source: Source, options: TaskOptions) -> OpenTask:
    options.require_for(name)
    opener, _ = _TASKS[name]
    data, measure = opener(source, options)
    groups = groups_of([each.record for each in data.records], options.by, source.path) if options.by else None
    return OpenTask(measure, groups)


def require_task_name(name: str) -> None:
    if name not in _TASKS:
        remedy = f"Choose {listed(_TASKS)}, or name a task of lm-eval with --harness."
        raise UserError(f'"{name}" is not a task.{did_you_mean(name, _TASKS)}', remedy)


def takes(task: str, option: str) -> bool:
    return task in _TASKS and option in _TASKS[task][1]


def read_choices(task: str, source: Source, options: TaskOptions) -> Dataset[Question]:
    """The data of `pairs` or `choice`."""
    data = options.collect(source, (read_minimal_pairs if task == "pairs" else read_questions)(source))
    if ties := [each for each in data.records if each.options.count(each.options[each.label]) > 1]:
        log.warning(
            "%s: the right option is also a wrong one, so no model can be right. Such records: %d.",
            ties[0].place,
            len(ties),
        )
    return replace(data, records=with_connectives(data.records, options.language, source.path))


def _loss(source: Source, options: TaskOptions) -> tuple[Dataset, Measure]:
    data = options.collect(source, read_scorable(source))
    from glotta.evaluation.tasks.likelihood import measure_likelihood

    return data, partial(measure_likelihood, data=data)


def _last_word(source: Source, options: TaskOptions) -> tuple[Dataset, Measure]:
    data = options.collect(source, read_last_words(source))
    from glotta.evaluation.tasks.last_word import measure_last_word

    return data, partial(measure_last_word, data=data)


def _choice(task: str, source: Source, options: TaskOptions) -> tuple[Dataset, Measure]:
    data = read_choices(task, source, options)
    from glotta.evaluation.tasks.choice import measure_choice

    return data, partial(measure_choice, data=data)


def _translate(source: Source, options: TaskOptions) -> tuple[Dataset, Measure]:
    data = options.collect(source, read_translations(source, options.reference))
    Sampling(1 if options.max_new_tokens is None else options.max_new_tokens)  # which checks it
    from_language = options.source_language or next(iter(main_languages(each.source for each in data.records)), None)
    target = options.language or _language_of([each.reference for each in data.records], "references", source)
    from glotta.evaluation.tasks.translate import Direction, measure_translation

    direction = Direction(from_language.name if from_language and from_language != target else "Source", target.name)
    log.info(
        "Translating from %s into %s. --source-language and --language name others.", direction.source, direction.target
    )
    return data, partial(measure_translation, data=data, direction=direction, max_new_tokens=options.max_new_tokens)


def _answers(source: Source, options: TaskOptions) -> tuple[Dataset, Measure]:
    data, language = options.collect(source, stream_prompts(source)), options.language
    sampling = Sampling() if options.max_new_tokens is None else Sampling(options.max_new_tokens)
    if not (language or options.language_sample):
        language = _language_of([each.messages[-1]["content"] or "" for each in data.records], "prompts", source)
    wanted = Wanted.of(language, options.language_sample)
    from glotta.evaluation.tasks.answers import measure_answers

    return data, partial(measure_answers, data=data, wanted=wanted, sampling=sampling)


def _language_of(texts: list[str], what: str, source: Source) -> Language:
    if not (found := main_languages(texts)):
        raise UserError(
            f"{source.path}: the {what} have no main language.", "Name the wanted one with --language CODE."
        )
    log.info("The wanted language is taken to be that of the %s: %s. --language names another.", what, found[0])
    return found[0]


_TASKS: dict[str, tuple[Callable[[Source, TaskOptions], tuple[Dataset[Any], Measure]], tuple[str, ...]]] = {
    "loss": (_loss, ()),
    "last-word": (_last_word, ("by",)),
    "pairs": (partial(_choice, "pairs"), ("by",)),
    "choice": (partial(_choice, "choice"), ("by", "language")),
    "translate": (_translate, ("by", "language", "source_language", "reference", "max_new_tokens")),
    "answers": (_answers, ("by", "language", "language_sample", "max_new_tokens")),
}
