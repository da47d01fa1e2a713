"""Several runs against each other: which is better on each measure, and their answers side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from glotta.records import Prompt
from glotta.reporting.inputs import Answer
from glotta.reporting.run import Run, read_runs
from glotta.runs import AdaptationFolder


@dataclass(frozen=True)
class Measure:
    """One column of the table of runs."""

    title: str
    form: str
    values: list[float | None]
    best: float | None  # None if the runs do not compare on it, or are level
    caveat: str | None  # why they do not compare


@dataclass(frozen=True)
class SideBySide:
    models: list[str]
    rows: list[tuple[str, list[Answer | None]]]  # a prompt, and each model's answer if it has one

    @classmethod
    def of(cls, models: list[str], prompts: list[Prompt], answers: list[list[Answer]]) -> Self:
        texts = ("\n\n".join(message["content"] or "" for message in prompt.messages) for prompt in prompts)
        return cls(models, [(text, list(each)) for text, *each in zip(texts, *answers, strict=True)])

    @classmethod
    def recorded(cls, runs: Sequence[Run]) -> Self:
        """The answers that the runs gave as they ended, to the prompts that more than one of them had."""
        known = [{each.prompt: each.after for each in run.answers.exchanges} if run.answers else {} for run in runs]
        rows = [
            (prompt, [each.get(prompt) for each in known])
            for prompt in dict.fromkeys(p for each in known for p in each)
        ]
        return cls([run.name for run in runs], [row for row in rows if len(list(filter(None, row[1]))) > 1])


def models_to_ask(folders: Sequence[Path]) -> dict[str, str | Path]:
    """The MODEL of each column of answers, by its heading."""
    if len(folders) == 1 and (adaptation := AdaptationFolder(folders[0])).exists():
        return {"Before": adaptation.summary().base, "After": adaptation.path}
    runs = read_runs(folders)
    if len(runs) == 1 and (base := runs[0].identity.recipe.model.base):
        return {"Before training": base, "After training": folders[0]}
    return {run.name: folder for run, folder in zip(runs, folders, strict=True)}


def measures(runs: Sequence[Run]) -> list[Measure]:
    """Each measure that any run has. The best is marked only among runs that were measured alike."""

    def column(
        title: str, values: list[float | None], alike: Mapping[str, Callable[[Run], object]], *, is_cost: bool = True
    ) -> Measure:
        having = [run for run, value in zip(runs, values, strict=True) if value is not None]
        unlike = [name for name, of in alike.items() if any(of(run) != of(having[0]) for run in having)]
        known = {value for value in values if value is not None}
        best = (min if is_cost else max)(known) if len(known) > 1 and not unlike else None
        caveat = f"the runs differ in {' and '.join(unlike)}" if unlike else None
        return Measure(title, ".3f" if is_cost else ".1%", values, best, caveat)

    def last(kind: str, key: str) -> list[float | None]:
        return [lines[-1].get(key) if (lines := run.until_kept(getattr(run, kind))) else None for run in runs]

    same_targets = {"objective": _objective, "held-out data": _held_out}
    found = [
        column(
            "Training loss", last("steps", "loss"), {"objective": _objective, "data": _data, "tokenizer": _tokenizer}
        ),
        column("Validation loss", last("validations", "val_loss"), same_targets | {"tokenizer": _tokenizer}),
        column("Bits per byte", last("validations", "val_bits_per_byte"), same_targets),
    ]
    tests = [run.accuracies() for run in runs]
    for name in dict.fromkeys(name for each in tests for name in each):
        values = [each[name][1] if name in each else None for each in tests]
        found.append(column(f"Accuracy on {name}", values, {"that file": partial(_test, name)}, is_cost=False))
    return [measure for measure in found if any(value is not None for value in measure.values)]


def _objective(run: Run) -> object:
    recipe = run.identity.recipe
    return recipe.train.loss_settings, recipe.data.loss_on


def _test(name: str, run: Run) -> object:
    return [line["eval_files"][name] for line in run.until_kept(run.tests) if name in line["eval_files"]][-1]


def _tokenizer(run: Run) -> object:
    return run.identity.fingerprints.get("the tokenizer")


def _data(run: Run, key: str = "data.train") -> object:
    """By its files. The first release recorded only its tokens."""
    return (run.identity.file_fingerprints or run.identity.fingerprints).get(key)


def _held_out(run: Run) -> object:
    recipe = run.identity.recipe
    if isinstance(recipe.data.validation, list):
        return _data(run, "data.validation")
    return _data(run), recipe.data.validation, recipe.seed
