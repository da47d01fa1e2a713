"""A checkpoint that a job starts from. The job keeps its own copy, since the first run prunes its checkpoints."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from glotta.console import say_once
from glotta.errors import UserError
from glotta.model import Trust
from glotta.recipe import Recipe
from glotta.runs import JobFolder, RunFolder, is_interim
from glotta.storage import atomic
from glotta.training.interim.holding import hold_checkpoint
from glotta.training.interim.writing import write_as_run


def keep_base(model: str, job: JobFolder, trust: Trust, continued: Sequence[JobFolder]) -> str:
    """The MODEL to open for `model`: itself, or for a checkpoint a copy in the locked folder `job`.

    A copy that one of the `continued` jobs has made comes first, whatever has become of `model` since.
    """
    with atomic.explaining_full_disk(job.path, "Free space, or choose another output."):
        if kept := kept_base(model, continued):
            return str(kept if kept.parent == job.bases.path else _copied(kept, model, job))
        if not is_interim(model):
            return model
        held = hold_checkpoint(model)
        write_as_run(held, entry := job.bases.add(held.title, model, held.saved.identity.name), trust)
    return str(entry)


def kept_base(model: str, jobs: Sequence[JobFolder]) -> Path | None:
    """The copy that one of `jobs` made when it was given `model`."""
    for job in jobs:
        if job.bases.path.is_dir() and (kept := job.bases.find(model, _run_name(Path(model)))):
            say_once(f"For {model}, this job keeps to {kept}, which it began from. --restart would take it anew.")
            return kept
    return None


def with_models(recipe: Recipe, substitute: Callable[[str, Trust], str]) -> Recipe:
    """`recipe` with each MODEL that it names replaced by what `substitute` returns for it."""
    section = recipe.model
    trust = Trust(section.trust_remote_code, section.allow_pickle, section.allow_changed_base)
    named = {key: model for key, model in {"base": section.base, "tokenizer": section.tokenizer}.items() if model}
    teachers = (source.teacher for source in recipe.data.sources if source.teacher)
    found = {model: substitute(model, trust) for model in dict.fromkeys([*named.values(), *teachers])}
    changes: dict[str, object] = {f"model.{key}": found[model] for key, model in named.items() if found[model] != model}
    for key, sources in (("data.train", recipe.data.train), ("data.validation", recipe.data.validation)):
        if isinstance(sources, list) and any(each.teacher and found[each.teacher] != each.teacher for each in sources):
            changes[key] = [
                each.model_dump(mode="json") | {"teacher": each.teacher and found[each.teacher]} for each in sources
            ]
    return recipe.with_values(changes) if changes else recipe


def _copied(kept: Path, model: str, job: JobFolder) -> Path:
    entry = job.bases.add(kept.name, model, _run_name(kept) or "")
    shutil.copytree(kept, entry, ignore=shutil.ignore_patterns("origin.json"), dirs_exist_ok=True)
    atomic.seal(entry)
    return entry


def _run_name(path: Path) -> str | None:
    with suppress(UserError, OSError):  # whoever opens the model says what is wrong with it
        return identity.name if (identity := RunFolder(path).identity()) else None
    return None
