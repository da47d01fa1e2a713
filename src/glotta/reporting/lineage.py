"""What a model descends from: the runs and adaptations that made it, back to the model that they began with."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from glotta.console import warn_once
from glotta.errors import UserError, first_line
from glotta.runs import Identity, ModelFiles, RunFolder, Summary, locate_model


@dataclass(frozen=True)
class Trained:
    """One finished run."""

    run: RunFolder
    identity: Identity

    @property
    def base(self) -> str | None:
        return self.identity.recipe.model.base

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
    def hub_base(self) -> Any:
        """The nearest ancestor on the hub. An origin that is a folder may name one in its card."""
        return self.origin if self.origin and not Path(self.origin).is_absolute() else self.metadata.get("base_model")


def lineage_of(files: ModelFiles) -> Lineage:
    """Follows the bases back for as long as their folders last."""
    jobs: list[Trained | Adapted] = []
    while (job := _job_of(files)) and job not in jobs and _may_precede(job, jobs):
        jobs.insert(0, job)
        base, revision = job.base, files.provenance.base_revision if files.provenance else None
        if base is None:
            return Lineage(None, jobs=tuple(jobs))
        try:
            is_folder = Path(base).is_absolute()
            files = files.base if files.base and not is_folder else locate_model(base, None if is_folder else revision)
        except UserError:  # it has gone, and only its name is known
            return Lineage(base, jobs=tuple(jobs))
    return replace(_origin(files), jobs=tuple(jobs))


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
