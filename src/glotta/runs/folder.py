"""The run folder. Nothing in it depends on where it lies, so it can be moved."""

import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from glotta.console import log
from glotta.errors import NeedsRestart
from glotta.recipe import Checkpoint, recipe_yaml
from glotta.runs.checkpoints import (
    FORMAT,
    DamagedCheckpoint,
    SavedCheckpoint,
    open_checkpoint,
    require_known_format,
    stored_identity,
)
from glotta.runs.identity import Identity
from glotta.runs.job import JobFolder
from glotta.runs.metrics import MetricsFile
from glotta.storage import as_type, atomic, refusing_damage


@dataclass(frozen=True)
class RunFolder(JobFolder):
    record_name = "run.json"
    kind = "a run"
    written = (
        *("model", "checkpoints", "run.json", "recipe.yaml", "metrics.jsonl"),
        *("data.json", "answers.json", "report.html", "train.log"),
    )

    @property
    def metrics(self) -> MetricsFile:
        return MetricsFile(self.path / "metrics.jsonl")

    def identity(self) -> Identity | None:
        return self._read_record()[0] if self.exists() else None

    def is_finished(self) -> bool:
        return self.exists() and self._read_record()[1] and self.model.is_dir()

    def _read_record(self) -> tuple[Identity, bool]:
        """The run's identity, and whether it has finished."""
        remedy = "Restore it, continue a checkpoint in a new output with --from, or train again with --restart."
        with refusing_damage(self._record, remedy):
            record = atomic.read_json(self._record)
            require_known_format(record["format"], self.path)
            return stored_identity(record["run"]), as_type(bool, record["finished"])

    def record(self, identity: Identity, *, finished: bool) -> None:
        """Write run.json and the resolved recipe.yaml."""
        self._write_record({"format": FORMAT, "finished": finished, "run": identity.to_json()})
        models = {"model.base": identity.recipe.model.base, "model.tokenizer": identity.recipe.model.tokenizer}
        kept = {key: Path(model) for key, model in models.items() if model and Path(model).parent == self.bases.path}
        movable = {"output": "."} | {key: f"./{path.relative_to(self.path).as_posix()}" for key, path in kept.items()}
        atomic.write_text(self.path / "recipe.yaml", recipe_yaml(identity.recipe.with_values(movable)))

    def checkpoint_at(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}"

    def checkpoint_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", entry.name) for entry in self.path.glob("checkpoints/*"))
        return sorted(int(name[1]) for name in names if name)

    def latest_checkpoint(self) -> SavedCheckpoint | None:
        """The newest checkpoint that is undamaged."""
        steps = self.checkpoint_steps()
        for step in reversed(steps):
            try:
                return open_checkpoint(self.checkpoint_at(step))
            except DamagedCheckpoint as damage:
                if step == steps[0]:
                    remedy = "No whole checkpoint is left, so {restart} to begin again."
                    raise NeedsRestart(damage.problem, remedy) from None
                log.warning("%s Trying the one before it.", damage)
        return None

    def clear_after(self, step: int) -> None:
        """Removes what an interrupted attempt left half-written, and sets aside checkpoints that were passed over."""
        for leftover in self.path.glob("checkpoints/.*.partial"):
            shutil.rmtree(leftover)
        for later in (other for other in self.checkpoint_steps() if other > step):
            self._set_aside(later)

    def _set_aside(self, step: int) -> None:
        folder = self.checkpoint_at(step)
        atomic.remove_folder(damaged := folder.with_name(f"damaged-{folder.name}"))
        folder.rename(damaged)

    def adopt_best_of(self, other: "RunFolder", step: int) -> None:
        """Copy in the checkpoint of `other` that had validated best by `step`, since it may stay the best."""
        best = other.best_step(until=step)
        if best and not self.checkpoint_at(best).exists():
            with atomic.new_folder(self.checkpoint_at(best)) as draft:
                shutil.copytree(other.checkpoint_at(best), draft, dirs_exist_ok=True)

    def best_checkpoint(self) -> SavedCheckpoint | None:
        """The undamaged checkpoint with the lowest validation loss."""
        while step := self.best_step():
            try:
                return open_checkpoint(self.checkpoint_at(step))
            except DamagedCheckpoint as damage:
                log.warning("%s Trying the next best.", damage)
                self._set_aside(step)
        return None

    def best_step(self, *candidates: int, until: float = math.inf) -> int | None:
        """Of the steps with a checkpoint and the `candidates`, the first with the lowest validation loss."""
        steps = {step for step in (*self.checkpoint_steps(), *candidates) if step <= until}
        scored = [line for line in self.metrics.read() if line["step"] in steps and line.get("val_loss") is not None]
        return min(scored, key=lambda line: line["val_loss"])["step"] if scored else None

    def prune_checkpoints(self, settings: Checkpoint) -> None:
        best = self.best_step() if settings.keep_best else None
        for leftover in self.path.glob("checkpoints/.*.removed.partial"):
            shutil.rmtree(leftover, ignore_errors=True)
        for step in (step for step in self.checkpoint_steps()[: -settings.keep] if step != best):
            try:
                atomic.remove_folder(self.checkpoint_at(step))
            except OSError as error:  # as on NFS and Windows, while another command has one of its files open
                log.warning("The checkpoint of step %d cannot be removed yet: %s.", step, error.strerror)
