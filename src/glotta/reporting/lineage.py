"""What a model descends from: the runs and adaptations that made it, back to the model that they began with."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from glotta.console import warn_once
from glotta.errors import UserError, first_line
from glotta.runs import Identity, ModelFiles, Provenance, RunFolder, Summary, is_hub_id, kept_step, locate_model


@dataclass(frozen=True)
class Trained:
    """One finished run."""

    run: RunFolder
    identity: Identity

    @property
    def base(self) -> str | None:
        return self.identity.recipe.model.base

    @property
    def step(self) -> int:
        """That of its model's weights: a checkpoint's, the best or the last."""
        recorded = Provenance.read(self.run.model)
        return (recorded and recorded.step) or kept_step(self.run) or self.identity.steps

    @property
    def runs(self) -> list["Trained"]:
        return [self]


@dataclass(frozen=True)
class Adapted:
    """One finished adaptation."""

    summary: Summary
    runs: list[Trained]  # of those stages that are still there

    @property
    def base(self) -> str:
        return self.summary.base


@dataclass(frozen=True)
class Lineage:
    origin: str | None  # the hub id or folder that it began with. None if it was trained from scratch
    metadata: dict[str, Any] = field(default_factory=dict)  # of the origin's model card
    jobs: tuple[Trained | Adapted, ...] = ()  # the oldest first

    @property
    def runs(self) -> list[Trained]:
        return [run for job in self.jobs for run in job.runs]

    @property
    def hub_bases(self) -> list[str]:
        """The nearest ancestors on the hub. An origin that is a folder may name some in its card."""
        is_folder = self.origin is None or Path(self.origin).is_absolute()
        return [name for name in map(str, self.listed("base_model") if is_folder else [self.origin]) if is_hub_id(name)]

    def listed(self, key: str) -> list[Any]:
        """The values of a key in the origin's card, which may have one or a list."""
        value = self.metadata.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]


def lineage_of(files: ModelFiles) -> Lineage:
    """Follows the bases back for as long as their folders last."""
    jobs: list[Trained | Adapted] = []
    while (job := _job_of(files)) and job not in jobs and _may_precede(job, jobs):
        jobs.insert(0, job)
        if job.base is None or not (base := _files_of(job.base, files)):
            return Lineage(job.base, jobs=tuple(jobs))
        files = base
    return replace(_origin(files), jobs=tuple(jobs))


def _files_of(base: str, result: ModelFiles) -> ModelFiles | None:
    """Those of the base that `result` was trained from, or None if it has gone."""
    if not Path(base).is_absolute():
        with suppress(UserError):
            return result.base or locate_model(base, result.provenance.base_revision if result.provenance else None)
        return None
    job = result.folder.parent  # which may have moved, with the copy that it keeps
    for place in (Path(base), job / "bases" / Path(base).name):
        with suppress(UserError):
            return locate_model(place)
    return result.base


def _may_precede(job: Trained | Adapted, later: list[Trained | Adapted]) -> bool:
    """False for a job that has been begun again since a later one took its result."""
    starts = [datetime.fromisoformat(each.runs[0].identity.started) for each in (job, *later[:1]) if each.runs]
    return starts == sorted(starts)


def _job_of(files: ModelFiles) -> Trained | Adapted | None:
    if files.adaptation and files.adaptation.has_summary():
        stages = (_trained(RunFolder(files.adaptation.path / name)) for name in files.adaptation.summary().stages)
        return Adapted(files.adaptation.summary(), [stage for stage in stages if stage])
    return _trained(files.run) if files.run else None


def _trained(run: RunFolder) -> Trained | None:
    return Trained(run, identity) if (identity := run.identity()) else None


def _origin(files: ModelFiles) -> Lineage:
    full = files.full_model
    recorded = full.provenance and full.provenance.base_repository
    return Lineage(full.name, ({"base_model": recorded} if recorded else {}) | _card_metadata(full.folder))


def _card_metadata(folder: Path) -> dict[str, Any]:
    from huggingface_hub import metadata_load

    if not (card := folder / "README.md").is_file():
        return {}
    try:
        return metadata_load(card) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        warn_once(f"The metadata in {card} cannot be read: {first_line(error)}")
        return {}
