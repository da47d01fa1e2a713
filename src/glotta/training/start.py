"""Where a `train` command begins: afresh, from the run's last checkpoint, or from a chosen one."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from glotta.console import log
from glotta.errors import NeedsRestart, UserError
from glotta.runs import MANIFEST, Identity, RunFolder, SavedCheckpoint, open_checkpoint


@dataclass(frozen=True)
class Start:
    """The output folder as a command finds it, and the run that it continues, if any."""

    run: RunFolder
    restart: bool
    earlier: Identity | None  # of the run that is continued
    origin: SavedCheckpoint | None  # what --from names

    @classmethod
    def find(cls, run: RunFolder, from_checkpoint: Path | None, *, restart: bool) -> "Start":
        run.require_ours_or_empty()
        earlier = None if restart else run.identity()
        if from_checkpoint is None:
            return cls(run, restart, earlier, None)
        if not (from_checkpoint / MANIFEST).exists():
            raise UserError(f"--from: {from_checkpoint} is not a checkpoint.", "Give a folder RUN/checkpoints/step-N.")
        if from_checkpoint.resolve().is_relative_to(run.path.resolve()):
            raise UserError("--from continues a checkpoint in a new output.", "Add output=ANOTHER_FOLDER.")
        origin = open_checkpoint(from_checkpoint)
        if earlier and earlier.origin != _name_of(origin):
            raise UserError(f"--from needs a new output, and {run.path} holds a run.", "Choose another, or --restart.")
        return cls(run, restart, earlier or origin.identity, origin)

    @property
    def continued(self) -> list[RunFolder]:
        """The folders of the run that is continued: the output, and the one that --from names a checkpoint of."""
        own = [] if self.restart else [self.run]
        return own + ([RunFolder(self.origin.run_folder)] if self.origin else [])

    def named(self, identity: Identity) -> Identity:
        """The identity with a name and an origin: those of the run that resumes, or new ones."""
        if self.earlier and self.run.exists() and not self.restart:
            return replace(identity, name=self.earlier.name, origin=self.earlier.origin)
        return replace(identity, name=secrets.token_hex(8), origin=_name_of(self.origin) if self.origin else None)

    def require_same_run(self, identity: Identity, corrected: Collection[str]) -> None:
        """Raise if `identity` differs from the run that is continued in a way that a resume does not allow.

        Data that glotta itself now reads otherwise is allowed, with a warning. See `Identity.read_otherwise`.
        """
        if not self.earlier:
            return
        reread = {key: identity.fingerprints[key] for key in self.earlier.read_otherwise(identity, corrected)}
        if differences := replace(self.earlier, fingerprints=self.earlier.fingerprints | reread).differences(identity):
            is_ours = self.run.exists() and not self.restart
            place = self.run.path if is_ours or not self.origin else self.origin.folder
            remedy = "choose another output, or {restart} to move the old run aside" if is_ours else "omit --from"
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise NeedsRestart(f"{place} belongs to a different recipe:{listed}", f"Change that back, {remedy}.")
        for key in reread:
            cause = "this release reads some of it more exactly"
            if not self.earlier.file_fingerprints:
                cause = f"either {cause} or its files have changed, which a run so old does not record"
            outcome = "The run goes on with those. Its order of examples, and which are held out, may change."
            if self.is_finished(identity):
                outcome = "The finished model stays as it is. To learn the new tokens, train again with --restart."
            log.warning("%s gives other tokens than when this run began, since %s. %s", key, cause, outcome)

    def is_finished(self, identity: Identity) -> bool:
        return not self.restart and self.run.is_finished() and getattr(self.earlier, "steps", None) == identity.steps

    def checkpoint(self) -> SavedCheckpoint | None:
        """The checkpoint to continue from, or None to start at step 0."""
        own = None if self.restart else self.run.latest_checkpoint()
        if own is None and not self.restart and self.run.is_finished():
            raise NeedsRestart(
                f"{self.run.path} has no checkpoint left to make it longer from.",
                "Give it as model.base of a new output, or {restart}.",
            )
        if own is None and self.origin is None and self.earlier and self.earlier.origin:
            raise UserError(f"{self.run.path} began with --from and has no checkpoint yet.", "Pass that --from again.")
        # An adopted best checkpoint lies before the point that the run began at.
        return max(filter(None, (own, self.origin)), key=lambda found: found.position.step, default=None)

    def open_folder(self, identity: Identity, checkpoint: SavedCheckpoint | None) -> None:
        """Record the run in its folder, and roll the metrics and checkpoints back to `checkpoint`."""
        if self.restart and self.run.exists():
            log.info("Moved the old run to %s.", self.run.move_aside())
        step = checkpoint.position.step if checkpoint else 0
        source = RunFolder(checkpoint.run_folder) if checkpoint else self.run
        history = source.metrics.read() if checkpoint else []
        self.run.record(identity, finished=False)
        self.run.clear_after(step)
        self.run.metrics.replace([metrics for metrics in history if metrics["step"] <= step])
        if identity.recipe.checkpoint.keep_best:
            self.run.adopt_best_of(source, step)
        if checkpoint:
            log.info("Continuing from %s.", checkpoint.folder)
        if self.earlier and identity.steps > self.earlier.steps:
            log.info(
                "The run grows from %s to %s steps. The rate now follows the longer schedule, so it may rise again.",
                f"{self.earlier.steps:,}",
                f"{identity.steps:,}",
            )


def _name_of(checkpoint: SavedCheckpoint) -> str:
    return f"step {checkpoint.position.step} of run {checkpoint.identity.name}"
