"""Opens a checkpoint of a run that may still be going, with no lock on the run and no write into it.

Every file is mapped into memory before any is read. A mapping outlives the file's name, so the run may prune it then.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError

from glotta.console import log
from glotta.errors import UserError
from glotta.parallel import StateReader
from glotta.runs import AdaptationFolder, DamagedCheckpoint, RunFolder, SavedCheckpoint, read_checkpoint


@dataclass(frozen=True)
class HeldCheckpoint:
    """A verified checkpoint, whose tensors stay readable whatever becomes of its folder."""

    saved: SavedCheckpoint
    state: StateReader

    @property
    def title(self) -> str:
        """A name for a folder: its run's, with its step."""
        saved = self.saved
        run = saved.run_folder if RunFolder(saved.run_folder).exists() else Path(saved.identity.recipe.output)
        return f"{run.name}-step-{saved.position.step}"


class _Pruned(Exception):
    pass


def hold_checkpoint(model: str) -> HeldCheckpoint:
    """The checkpoint that `model` is, or the newest whole one of that run or adaptation. A line says which."""
    path = Path(model).expanduser().absolute()
    if (adaptation := AdaptationFolder(path)).exists():
        held = _newest(model, adaptation.stages_begun())
    elif (run := RunFolder(path)).exists():
        held = _newest(model, [run])
    else:
        try:
            held = _hold(path.resolve())
        except _Pruned:
            problem = f"{model} is not there. A run keeps only its newest checkpoints, as checkpoint.keep says."
            raise UserError(problem, "Give another, or the run's folder.") from None
        except DamagedCheckpoint as damage:
            raise UserError(damage.problem, "Give another checkpoint, or its run's folder.") from None
    step = f"step {held.saved.position.step:,} of {held.saved.identity.steps:,}"
    if adaptation.exists():
        log.info("%s has not finished, so its stage %s is used, at %s.", model, held.saved.run_folder.name, step)
    elif RunFolder(path).exists():
        log.info("%s has not finished, so its newest checkpoint is used: %s.", model, step)
    else:
        log.info("%s is %s.", model, step)
    return held


def _newest(model: str, runs: list[RunFolder]) -> HeldCheckpoint:
    damaged: dict[Path, DamagedCheckpoint] = {}
    while True:  # the folders are listed anew each time, since a checkpoint is pruned only once there is a newer one
        folders = [run.checkpoint_at(step) for run in runs for step in run.checkpoint_steps()]
        if not (untried := [folder for folder in folders if folder not in damaged]):
            break
        try:
            held = _hold(untried[-1])
        except _Pruned:
            continue
        except DamagedCheckpoint as damage:
            damaged[untried[-1]] = damage
            continue
        for passed_over in damaged.values():
            log.warning("%s An earlier one is used.", passed_over.problem)
        return held
    if damaged:
        problem = f"{model} has no whole checkpoint. {next(iter(damaged.values())).problem}"
        raise UserError(problem, "Restore it, or wait for the next if the run is still going.")
    raise UserError(
        f"{model} has not finished, and has no checkpoint yet.",
        "Wait for the first, or if it has stopped, run its command again.",
    )


def _hold(folder: Path) -> HeldCheckpoint:
    try:
        saved = read_checkpoint(folder)
        mapped = {file: _mapped(file) for file in saved.files if file.is_file()}
        try:
            state = StateReader(saved.files)
        finally:  # a checksum names the damaged file, where the reader would not
            saved.verify(lambda file: _described(mapped[file]) if file in mapped else None)
    except (DamagedCheckpoint, OSError, RuntimeError, SafetensorError) as error:
        if not folder.exists() and not folder.is_symlink():
            raise _Pruned from None
        if isinstance(error, DamagedCheckpoint):
            raise
        raise UserError(f"{folder} cannot be read: {error}", "Make it accessible to this user.") from None
    return HeldCheckpoint(saved, state)


def _mapped(file: Path) -> torch.Tensor:
    """The file's bytes. Python's own mmap would keep a descriptor open for each of maybe thousands of files."""
    return torch.from_file(str(file), shared=False, size=file.stat().st_size, dtype=torch.uint8)


def _described(contents: torch.Tensor) -> dict[str, Any]:
    return {"bytes": len(contents), "xxh3_128": xxhash.xxh3_128_hexdigest(contents.numpy().data)}
