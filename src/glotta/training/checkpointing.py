"""When and how checkpoints are written. A new one is on disk, whole, before any older one goes."""

import shutil
import time
from dataclasses import dataclass, field

from glotta.console import log
from glotta.parallel.state import Piece, StateReader, write_pieces
from glotta.parallel.strategy import Strategy
from glotta.runs import durable
from glotta.runs.checkpoints import Position, describe_file, write_manifest
from glotta.runs.folder import RunFolder
from glotta.runs.identity import Identity
from glotta.training.step import Diverged


@dataclass
class Checkpointer:
    run: RunFolder
    identity: Identity
    strategy: Strategy
    last_saved: float = field(default_factory=time.monotonic)

    def is_due(self, step: int, *, validated: bool) -> bool:
        """In the main process's opinion, since clocks differ."""
        settings = self.identity.recipe.checkpoint
        return self.strategy.world.is_main and (
            step == self.identity.steps
            or (settings.every > 0 and step % settings.every == 0)
            or 0 < 60 * settings.every_minutes <= time.monotonic() - self.last_saved
            or (validated and settings.keep_best and self.run.best_step(step) == step)
        )

    def save(self, position: Position) -> None:
        world, folder = self.strategy.world, self.run.checkpoint_at(position.step)
        draft = world.from_main(lambda: durable.start_draft(folder))
        try:
            written = write_pieces((_finite(piece, position) for piece in self.strategy.state()), draft, world.rank)
            for file in written:
                durable.flush(file)  # each machine has to flush its own
            parts = world.gather({file.name: describe_file(file) for file in written})
            if world.is_main:
                durable.flush(self.run.metrics.path)
                write_manifest(draft, position, self.identity, {k: v for part in parts for k, v in part.items()})
                durable.publish(draft, folder)
                self.run.prune_checkpoints(self.identity.recipe.checkpoint)
        except BaseException:
            if world.size == 1:  # other processes may still be writing there; a resume clears it
                shutil.rmtree(draft, ignore_errors=True)
            raise
        world.barrier()
        self.last_saved = time.monotonic()

    def restore_best(self) -> None:
        """With `keep_best`, leaves the model with the weights that validated best."""
        if not self.identity.recipe.checkpoint.keep_best:
            return
        if best := self.strategy.world.from_main(self.run.best_checkpoint):
            if best.position.step != self.identity.steps:
                self.strategy.restore_weights(StateReader(best.files))
            log.info("The model is that of step %s, which has the lowest validation loss.", f"{best.position.step:,}")


def _finite(piece: Piece, position: Position) -> Piece:
    if piece.name.startswith("weights/") and not piece.tensor.isfinite().all():
        raise Diverged(f"The weights after step {position.step} are not finite")
    return piece
