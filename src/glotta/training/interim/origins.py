"""Reopens what a checkpoint's run began from: its base or blueprint, and its tokenizer. The data is not tokenized."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from glotta.console import muted, warn_once
from glotta.data import source_kinds
from glotta.errors import UserError
from glotta.model import ModelSpec, Trust
from glotta.objectives import OBJECTIVES, Objective
from glotta.planning import Choices, ModelSource
from glotta.recipe import Recipe, load_recipe
from glotta.reporting import DataSummary
from glotta.runs import RunFolder, SavedCheckpoint
from glotta.storage import fingerprint
from glotta.tokenizer import RunTokenizer, load_tokenizer, prepare_tokenizer

_MODEL_FILES = ("model.base", "model.tokenizer", "model.config", "data.template")
_DATA_FILES = ("data.train", "data.validation")


@dataclass(frozen=True)
class Origins:
    recipe: Recipe  # the run's, with its files where they are now
    spec: ModelSpec
    tokenizer: RunTokenizer
    template: str | None  # the one to save


def open_origins(saved: SavedCheckpoint, trust: Trust) -> Origins:
    """Opens them as the run did, and refuses any that has changed. What the run trusted is not trusted for that."""
    identity = saved.identity
    allowed = {"model.trust_remote_code": trust.remote_code, "model.allow_pickle": trust.pickle}
    recipe = _relocated(saved).with_values(allowed | {"model.allow_changed_base": trust.changed_base})
    _require_present(recipe, saved)
    objective = OBJECTIVES.get(recipe.train.objective, Objective)
    source = ModelSource(recipe, objective.task)
    with muted(True):  # the run's own log has all this
        tokenizer = prepare_tokenizer(
            load_tokenizer(source.tokenizer_name, trust_remote_code=trust.remote_code),
            source.config,
            recipe.data,
            has_chats=_has_chats(recipe, saved),
            from_scratch=source.base is None,
            now=datetime.fromisoformat(identity.started),
            trust_remote_code=trust.remote_code,
        )
        spec = source.spec(tokenizer, Choices(recipe), keeps_dropout=False)
    _require_unchanged(saved, spec, tokenizer)
    # Where the data's features are not recorded, every shim stays, as in the template that training used.
    features = [shim.feature for shim in tokenizer.shims] if identity.chat_features is None else identity.chat_features
    return Origins(recipe, spec, tokenizer, tokenizer.template_for(features))


def run_of(saved: SavedCheckpoint) -> RunFolder | None:
    """The run that a checkpoint lies in, unless it has been copied out."""
    with suppress(UserError):
        if (identity := (run := RunFolder(saved.run_folder)).identity()) and identity.started == saved.identity.started:
            return run
    return None


def _relocated(saved: SavedCheckpoint) -> Recipe:
    """The checkpoint's recipe with the paths in its run's recipe.yaml, and any that is gone looked for near the run."""
    recipe = saved.identity.recipe
    paths, old_place = recipe.flat(), recipe.output
    if (run := run_of(saved)) and (identity := run.identity()):
        old_place = identity.recipe.output
        with suppress(UserError):
            paths = load_recipe(run.path / "recipe.yaml").flat()

    def found(path: Any) -> Any:
        if isinstance(path, list):
            return [source | {"path": found(source["path"])} for source in path]
        if not _is_gone(path):
            return path
        moved = os.path.normpath(saved.run_folder.resolve() / os.path.relpath(path, old_place))
        return path if _is_gone(moved) else moved

    return recipe.with_values({key: found(paths[key]) for key in _MODEL_FILES + _DATA_FILES})


def _is_gone(path: Any) -> bool:
    return isinstance(path, str) and Path(path).is_absolute() and not Path(path).exists()


def _require_present(recipe: Recipe, saved: SavedCheckpoint) -> None:
    values, run = recipe.flat(), run_of(saved)
    for key in (key for key in _MODEL_FILES if _is_gone(values[key])):
        raise UserError(
            f"its run's {key}, {values[key]}, is no longer there.",
            f"Restore it, or correct its path in {run.path / 'recipe.yaml'}." if run else "Restore it.",
        )


def _has_chats(recipe: Recipe, saved: SavedCheckpoint) -> bool:
    """Whether the run's data has conversations. For an older run, its report's inputs say, or else the data."""
    if saved.identity.has_chats is not None:
        return saved.identity.has_chats
    if (run := run_of(saved)) and (summary := DataSummary.read(run.path)):
        return any(lengths.kind != "text" for lengths in summary.lengths)
    return set(source_kinds(recipe.data, recipe.train.objective, None).values()) != {"text"}


def _require_unchanged(saved: SavedCheckpoint, spec: ModelSpec, tokenizer: RunTokenizer) -> None:
    found = {
        "model.base" if spec.base else "model.config": spec.source.fingerprint(),
        "the tokenizer": tokenizer.encoder.vocabulary_fingerprint,
        "the chat template": fingerprint(tokenizer.tokenizer.chat_template),
    }
    for name in (name for name in found if found[name] != saved.identity.fingerprints.get(name)):
        problem = f"{name}{f', {spec.base.files.name},' if spec.base and name == 'model.base' else ''} has changed"
        if not spec.trust.changed_base:
            raise UserError(
                f"{problem} since its run began.",
                "Restore it. To go on anyway, pass --allow-changed-base to eval, generate, chat or export, or set "
                "model.allow_changed_base=true in a recipe.",
            )
        warn_once(f"{saved.folder}: {problem} since its run began. It is used anyway, as asked.")
