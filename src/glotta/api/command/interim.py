"""A checkpoint, or a run that has not finished, as the MODEL of one command."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock

from glotta.api.command.scope import until_the_command_ends
from glotta.errors import UserError
from glotta.recipe import Recipe, anchored
from glotta.runs import JobFolder, RunFolder, is_interim
from glotta.storage import LOCK_FILE, atomic, cache_folder, exiting_on_signals

if TYPE_CHECKING:
    from glotta.inference.language_model import LanguageModel
    from glotta.model import Trust

ModelName = TypeVar("ModelName", bound=str | os.PathLike[str])

_ELSEWHERE = "Free space, or set GLOTTA_CACHE to a folder on a larger disk."


def with_model_files(
    model: ModelName, trust_remote_code: bool = False, allow_pickle: bool = False, allow_changed_base: bool = False
) -> ModelName | Path:
    """`model` itself, or for a checkpoint a run folder with its weights, which lasts until the command ends."""
    if not is_interim(model):
        return model
    from glotta.model import Trust

    return _written_out(model, Trust(trust_remote_code, allow_pickle, allow_changed_base))


def open_language_model(
    model: str | os.PathLike[str], trust: "Trust", device: str, quantize: str | None
) -> "LanguageModel":
    """Any MODEL for inference, under the name that it was given by."""
    from glotta.inference.language_model import LanguageModel

    opened = LanguageModel(
        _written_out(model, trust) if is_interim(model) else model, trust, device=device, quantize=quantize
    )
    opened.name = os.fspath(model)
    return opened


def recipe_with_model_files(recipe: Recipe) -> Recipe:
    """The same for each MODEL in a recipe that is not to be trained. If its run has begun, that run's copy is used."""
    from glotta.training import kept_base, with_models

    def substitute(model: str, trust: "Trust") -> str:
        kept = kept_base(model, [RunFolder(Path(recipe.output))])
        return str(kept or (_written_out(model, trust) if is_interim(model) else model))

    return with_models(recipe, substitute)


def base_for_job(
    model: str | os.PathLike[str], job: JobFolder, *, restart: bool, trust_remote_code: bool, allow_pickle: bool
) -> str | os.PathLike[str]:
    """`model` itself, or for a checkpoint the copy that `job` keeps of it. The job's folder must be locked."""
    if not (is_interim(model) or job.bases.path.is_dir()):
        return model
    from glotta.model import Trust
    from glotta.training import keep_base

    name = anchored(os.fspath(model), Path.cwd(), "model.base")
    return keep_base(name, job, Trust(trust_remote_code, allow_pickle), [] if restart else [job])


def _written_out(model: str | os.PathLike[str], trust: "Trust") -> Path:
    from glotta.training import hold_checkpoint, write_as_run

    held = hold_checkpoint(os.fspath(model))
    folder = until_the_command_ends(_scratch_folder()) / held.title
    with atomic.explaining_full_disk(folder.parent.parent, _ELSEWHERE):
        write_as_run(held, folder, trust)
    return folder


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A folder in the cache. It is locked while in use, so that a later command can tell that it was abandoned."""
    parent = cache_folder("checkpoints")
    for lock_file in parent.glob(f"*/{LOCK_FILE}"):
        with suppress(OSError, NotImplementedError), FileLock(lock_file, blocking=False):  # Timeout is an OSError
            shutil.rmtree(lock_file.parent)
    try:
        folder = Path(tempfile.mkdtemp(dir=parent))
    except OSError as error:
        raise UserError(f"{parent}: {error.strerror}.", "Set GLOTTA_CACHE to a folder that you can write to.") from None
    lock = FileLock(folder / LOCK_FILE)

    def clean_up() -> None:
        shutil.rmtree(folder, ignore_errors=True)

    with exiting_on_signals(clean_up):
        try:
            with suppress(OSError, NotImplementedError):  # a file system without locks
                lock.acquire()
            yield folder
        finally:
            lock.release()
            clean_up()
