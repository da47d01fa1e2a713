"""Writing checkpoints. A new one is on disk, whole, before any older one goes."""

from dataclasses import dataclass

import torch

from glotta.parallel.state import write_pieces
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

    def is_due(self, step: int) -> bool:
        every = self.identity.recipe.checkpoint.every
        return step == self.identity.steps or (every > 0 and step % every == 0)

    def save(self, position: Position) -> None:
        if not torch.stack([weight.isfinite().all() for weight in self.strategy.trained.values()]).all():
            raise Diverged(f"The weights after step {position.step} are not finite")
        durable.flush(self.run.metrics.path)
        with durable.new_folder(self.run.checkpoint_at(position.step)) as draft:
            files = {file.name: describe_file(file) for file in write_pieces(self.strategy.state(), draft)}
            write_manifest(draft, position, self.identity, files)
        self.run.prune_checkpoints(self.identity.recipe.checkpoint.keep)
