"""The run folder. Nothing in it depends on where it lies, so it can be moved."""

import itertools
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe import Checkpoint, recipe_yaml
from glotta.runs import durable
from glotta.runs.checkpoints import FORMAT, DamagedCheckpoint, SavedCheckpoint, open_checkpoint, require_known_format
from glotta.runs.identity import Identity
from glotta.runs.metrics import MetricsFile


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def metrics(self) -> MetricsFile:
        return MetricsFile(self.path / "metrics.jsonl")

    @property
    def _record(self) -> Path:
        return self.path / "run.json"

    def exists(self) -> bool:
        return self._record.is_file()

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"output: {self.path} is a file.\nChoose another output.")
        if self.path.exists() and not self.exists():
            others = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")]
            if others:
                raise UserError(f"output: {self.path} is not a run, and holds {others[0]}.\nChoose another output.")

    def identity(self) -> Identity | None:
        if not self.exists():
            return None
        try:
            record = durable.read_json(self._record)
            require_known_format(record["format"], self.path)
            return Identity.from_json(record["run"])
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{self._record} is damaged.\nContinue one of its checkpoints in a new output with --from."
            ) from None

    def is_finished(self) -> bool:
        return self.exists() and durable.read_json(self._record)["finished"] and self.model.is_dir()

    def record(self, identity: Identity, *, finished: bool) -> None:
        durable.write_json(self._record, {"format": FORMAT, "finished": finished, "run": identity.to_json()})
        durable.write_text(self.path / "recipe.yaml", recipe_yaml(identity.recipe.with_values({"output": "."})))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Claims the folder for this process. If no run gets to start in it, a folder made here goes again."""
        is_new = not self.path.exists()
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"{self.path} is in use by a run that is still going.\nWait for it, stop it, or choose another output."
            ) from None
        except (OSError, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or "its file system has no locks"
            raise UserError(f"output: cannot write to {self.path}: {cause}.\nChoose another.") from None
        try:
            yield
        finally:
            lock.release()
            if is_new and not self.exists():
                shutil.rmtree(self.path, ignore_errors=True)

    def move_aside(self) -> Path:
        """Empties the folder into a new one beside it. The lock stays, since it is held."""
        real = self.path.resolve()  # a link must go on pointing at the run
        names = (real.with_name(f"{real.name}.old-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        try:
            real.rename(aside)
        except OSError as error:
            raise UserError(f"--restart cannot move {real}: {error.strerror}.\nChoose another output.") from None
        real.mkdir()
        (aside / ".lock").rename(real / ".lock")
        return aside

    def checkpoint_at(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}"

    def checkpoint_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", entry.name) for entry in self.path.glob("checkpoints/*"))
        return sorted(int(name[1]) for name in names if name)

    def latest_checkpoint(self) -> SavedCheckpoint | None:
        """The newest one that is whole."""
        steps = self.checkpoint_steps()
        for step in reversed(steps):
            try:
                return open_checkpoint(self.checkpoint_at(step))
            except DamagedCheckpoint as damage:
                if step == steps[0]:
                    raise UserError(f"{damage}\nNo whole checkpoint is left. Pass --restart to begin again.") from None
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
        durable.remove_folder(damaged := folder.with_name(f"damaged-{folder.name}"))
        folder.rename(damaged)

    def adopt_best_of(self, other: "RunFolder", step: int) -> None:
        """Copies the checkpoint that had validated best by `step`, since it may stay the best."""
        best = other.best_step(until=step)
        if best and not self.checkpoint_at(best).exists():
            with durable.new_folder(self.checkpoint_at(best)) as draft:
                shutil.copytree(other.checkpoint_at(best), draft, dirs_exist_ok=True)

    def best_checkpoint(self) -> SavedCheckpoint | None:
        """The best one that is whole."""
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
        for step in self.checkpoint_steps()[: -settings.keep]:
            if step != best:
                durable.remove_folder(self.checkpoint_at(step))
