"""Reading run folders into the data that the report shows."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from glotta.errors import UserError, first_line
from glotta.recipe import recipe_yaml
from glotta.reporting.inputs import Answers, DataSummary
from glotta.runs import Identity, Metrics, RunFolder, kept_step


@dataclass(frozen=True)
class Share:
    """One source's part in the mixture. Without a description of the data, its size is not known."""

    name: str
    trained_tokens: int
    share: float
    examples: int | None = None
    tokens: int | None = None
    planned_share: float | None = None


@dataclass(frozen=True)
class Run:
    name: str
    identity: Identity
    is_finished: bool
    steps: list[Metrics]
    validations: list[Metrics]
    tests: list[Metrics]  # the scores of the recipe's eval
    data: DataSummary | None
    answers: Answers | None
    kept_step: int | None = None  # that keep_best made the model

    def until_kept(self, lines: list[Metrics]) -> list[Metrics]:
        """`lines` without those of later steps than the model's."""
        return [line for line in lines if self.kept_step is None or line["step"] <= self.kept_step]

    def accuracies(self) -> dict[str, tuple[float, float]]:
        """On each file of its eval: the first, and that of its model."""
        found: dict[str, tuple[float, float]] = {}
        for line in self.until_kept(self.tests):
            found |= {name: (found.get(name, (value,))[0], value) for name, value in line["eval_accuracy"].items()}
        return found

    @property
    def latest(self) -> Metrics:
        return self.steps[-1] if self.steps else {"step": 0, "tokens": 0, "seconds": 0}

    @property
    def recipe_sections(self) -> list[str]:
        """The recipe's YAML, split before each top-level key."""
        text = recipe_yaml(self.identity.recipe.with_values({"output": "."}))
        return re.split(r"\n(?=\w)", text.rstrip())

    @cached_property
    def mixture(self) -> list[Share]:
        labels = [source.label for source in self.identity.recipe.data.train]
        trained = list(self.latest.get("source_tokens", {}).values()) or [self.latest["tokens"]] * len(labels)
        shares = [tokens / max(1, sum(trained)) for tokens in trained]
        if self.data is None:
            return [Share(*row) for row in zip(labels, trained, shares, strict=True)]
        planned = sum(source.tokens * source.passes for source in self.data.sources)
        return [
            Share(source.name, tokens, share, source.examples, source.tokens, source.tokens * source.passes / planned)
            for source, tokens, share in zip(self.data.sources, trained, shares, strict=True)
        ]


def read_runs(paths: Sequence[Path]) -> list[Run]:
    return [_read(path, name) for path, name in zip(paths, _distinct_names(paths), strict=True)]


def differences(runs: Sequence[Run]) -> dict[str, list[object]]:
    """The keys on which the recipes disagree, with each run's value."""
    recipes = [run.identity.recipe.flat() for run in runs]
    for recipe, run in zip(recipes, runs, strict=True):
        data = run.identity.recipe.data
        for key, sources in (("data.train", data.train), ("data.validation", data.validation)):
            if isinstance(sources, list):
                recipe[key] = [source.model_dump(mode="json", exclude_defaults=True) for source in sources]
        recipe["eval"] = [each.model_dump(mode="json", exclude_defaults=True) for each in run.identity.recipe.eval]
    keys = dict.fromkeys(key for recipe in recipes for key in recipe if key != "output")
    rows = {key: [recipe.get(key) for recipe in recipes] for key in keys}
    return {key: values for key, values in rows.items() if any(value != values[0] for value in values)}


def _read(path: Path, name: str) -> Run:
    folder = RunFolder(path)
    try:
        identity, metrics = folder.identity(), folder.metrics.read()
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.", "Give a run folder that you can read.") from None
    except ValueError as error:
        raise UserError(f"{folder.metrics.path} is damaged: {first_line(error)}.", "Remove the broken line.") from None
    if identity is None:
        cause = "it has no run.json" if path.exists() else "there is no such folder"
        raise UserError(f"{path} is not a run: {cause}.", "Give the output folder of `glotta train`.")
    steps, validations, tests = (
        [line for line in metrics if key in line] for key in ("loss", "val_loss", "eval_accuracy")
    )
    data, answers = DataSummary.read(path), Answers.read(path)
    return Run(name, identity, folder.is_finished(), steps, validations, tests, data, answers, kept_step(folder))


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Folder names, with as many of their parents as it takes to tell them apart."""
    parts = [path.resolve().parts for path in paths]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    # A name may hold bytes that are not UTF-8.
    return [os.fsencode("/".join(each[-depth:])).decode(errors="replace") for each in parts]
