"""Writing checkpoints. A new one is on disk, whole, before any older one goes."""

from dataclasses import dataclass

import torch

from glotta.console import log
from glotta.parallel.state import StateReader, write_pieces
from glotta.parallel.strategy import Strategy
from glotta.runs import durable
from glotta.runs.checkpoints import Position, describe_file, open_checkpoint, write_manifest
from glotta.runs.folder import RunFolder
from glotta.runs.identity import Identity
from glotta.training.step import Diverged


@dataclass
class Checkpointer:
    run: RunFolder
    identity: Identity
    strategy: Strategy

    def is_due(self, step: int, *, validated: bool) -> bool:
        settings = self.identity.recipe.checkpoint
        if step == self.identity.steps or (settings.every and step % settings.every == 0):
            return True
        return validated and settings.keep_best and self.run.best_step(step) == step

    def restore_best(self) -> None:
        """With `keep_best`, leaves the model with the weights that validated best."""
        best = self.run.best_step() if self.identity.recipe.checkpoint.keep_best else None
        if best and best != self.identity.steps:
            self.strategy.restore_weights(StateReader(open_checkpoint(self.run.checkpoint_at(best)).files))
        if best:
            log.info("The model is that of step %s, which has the lowest validation loss.", f"{best:,}")

    def save(self, position: Position) -> None:
        if not torch.stack([weight.isfinite().all() for weight in self.strategy.trained.values()]).all():
            raise Diverged(f"The weights after step {position.step} are not finite")
        durable.flush(self.run.metrics.path)
        with durable.new_folder(self.run.checkpoint_at(position.step)) as draft:
            files = {file.name: describe_file(file) for file in write_pieces(self.strategy.state(), draft)}
            write_manifest(draft, position, self.identity, files)
        self.run.prune_checkpoints(self.identity.recipe.checkpoint)
