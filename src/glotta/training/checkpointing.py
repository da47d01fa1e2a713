"""When and how checkpoints are written. A new one is complete on disk before any older one is removed."""

import shutil
import time
from collections.abc import Iterator

from glotta.console import log
from glotta.hardware import World
from glotta.parallel import Piece, StateReader, Strategy, write_pieces
from glotta.recipe import Checkpoint
from glotta.runs import Identity, Position, RunFolder, describe_file, write_manifest
from glotta.storage import atomic
from glotta.training.step import Diverged
from glotta.vocabulary import damping_of

DAMPING = "fitted/damping"  # the name in a checkpoint of the matrix that damps the changes to new rows

_USUAL_STEPS = 100  # between checkpoints, unless checkpoint.every is set
_SHARE_FOR_SAVING = 0.03  # of the time
_NEGLIGIBLE_SECONDS = 2  # of saving in all, however short the run is


class Checkpointer:
    """Decides when a checkpoint is due, and writes it."""

    def __init__(self, run: RunFolder, settings: Checkpoint, steps: int, strategy: Strategy, world: World) -> None:
        self._world = world
        self.run, self.settings, self.steps, self.strategy = run, settings, steps, strategy
        self._started = self._last_saved = time.monotonic()
        self._durations: list[float] = []
        self._has_waited = False

    def is_due(self, step: int, *, ends_epoch: bool, validated: bool) -> bool:
        """Whether to save after this step. Only the main process says yes, since clocks differ."""
        settings = self.settings
        if not self._world.is_main:
            return False
        if step == self.steps or (validated and settings.keep_best and self.run.best_step(step) == step):
            return True
        by_clock = 0 < 60 * settings.every_minutes <= time.monotonic() - self._last_saved
        ends_epoch = ends_epoch and settings.every_epoch
        if ends_epoch and "every_epoch" in settings.model_fields_set:
            return True
        if "every" in settings.model_fields_set:
            return by_clock or ends_epoch or (settings.every > 0 and step % settings.every == 0)
        if by_clock and "every_minutes" in settings.model_fields_set:
            return True
        # What the user has not asked for must be cheap.
        return (by_clock or ends_epoch or step % _USUAL_STEPS == 0) and self._can_afford()

    def _can_afford(self) -> bool:
        """Whether one more checkpoint, as slow as the last, keeps saving within its share of the time."""
        spent = sum(self._durations) + sum(self._durations[-1:])
        if spent <= max(_NEGLIGIBLE_SECONDS, _SHARE_FOR_SAVING * (time.monotonic() - self._started)):
            return True
        if not self._has_waited:
            self._has_waited = True
            log.info(
                "A checkpoint takes %.1f s, so some are left out, to keep saving under %.0f%% of the time. "
                "checkpoint.every sets a fixed interval.",
                *(self._durations[-1], 100 * _SHARE_FOR_SAVING),
            )
        return False

    def save(self, position: Position, identity: Identity) -> None:
        """Write a checkpoint.

        Each process writes its part of a draft; the main one adds the manifest and publishes it.
        """
        started = time.monotonic()
        world, folder = self._world, self.run.checkpoint_at(position.step)
        draft = world.from_main(lambda: atomic.start_draft(folder))
        try:
            written = write_pieces((_finite(piece, position) for piece in self._state()), draft, world.rank)
            for file in written:
                atomic.flush(file)  # each machine has to flush its own
            parts = world.gather({file.name: describe_file(file) for file in written})
            if world.is_main:
                atomic.flush(self.run.metrics.path)
                write_manifest(draft, position, identity, {k: v for part in parts for k, v in part.items()})
                atomic.publish(draft, folder)
                self.run.prune_checkpoints(self.settings)
        except BaseException:
            if world.size == 1:  # other processes may still be writing there; a resume clears it
                shutil.rmtree(draft, ignore_errors=True)
            raise
        world.barrier()
        self._last_saved = time.monotonic()
        self._durations.append(self._last_saved - started)

    def restore_best(self) -> int:
        """With `keep_best`, leaves the model with the weights that validated best. Returns the step that it is of."""
        best = self._world.from_main(self.run.best_checkpoint) if self.settings.keep_best else None
        if best is None:
            return self.steps
        if (step := best.position.step) != self.steps:
            self.strategy.restore_weights(StateReader(best.files))
        if self._world.is_main:
            loss = next(
                line["val_loss"] for line in self.run.metrics.read() if line["step"] == step and "val_loss" in line
            )
            log.info("The model is that of step %s, which has the lowest validation loss, %.4f.", f"{step:,}", loss)
        return step

    def _state(self) -> Iterator[Piece]:
        """This process's part of a checkpoint."""
        yield from self.strategy.state()
        if self._world.is_main and (damping := damping_of(self.strategy.loss.scorer.model)) is not None:
            yield Piece(DAMPING, damping)


def _finite(piece: Piece, position: Position) -> Piece:
    if piece.name.startswith("weights/") and not piece.tensor.isfinite().all():
        raise Diverged(f"The weights after step {position.step} are not finite")
    return piece
