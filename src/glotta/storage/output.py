"""The folder or file that --output names. One command writes it at a time, and it appears only once it is whole."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glotta.errors import GlottaError, UserError, first_line
from glotta.storage import atomic
from glotta.storage.paths import real_path
from glotta.storage.signals import exiting_on_signals

LOST_AND_FOUND = "lost+found"  # a new file system is empty but for this

_FREE_SPACE = "Free space, or give another --output."
_INSIDE = ".glotta"  # how the names of a draft and a lock start, if they lie inside the output


@contextmanager
def output_folder(output: Path) -> Iterator[Path]:
    """Yield a draft folder whose contents are `output`'s when the block completes. `output` must be absent or empty."""
    output = real_path(output)
    with writing_to(output):
        _require_empty(output)
        # A folder that exists is filled and not replaced: it may be a mount point, or a shell's working directory.
        is_filled = output.is_dir()
    with _claimed(output, output / _INSIDE if is_filled else output.with_name(f".{output.name}")) as draft:
        with writing_to(output):
            _require_empty(output)  # another command may have finished just now
            draft.mkdir()
        with _naming_the_failed_file(output, draft):
            yield draft
        with writing_to(output):
            atomic.seal(draft)
            _require_empty(output)
            if is_filled:
                _move_contents(draft, output)
            else:
                draft.rename(output)
            atomic.flush(draft.parent)


@contextmanager
def output_file(output: Path) -> Iterator[Path]:
    """Yield a draft file that replaces `output` when the block completes. The block must do nothing but write it."""
    real = real_path(output)  # a link goes on pointing at the file
    with _claimed(output, real.with_name(f".{real.name}")) as draft, writing_to(output), atomic.new_file(real, draft):
        yield draft


@contextmanager
def writing_to(output: Path) -> Iterator[None]:
    """Explain any failure of the system in the block, which must touch no other file, as one of `output`."""
    try:
        with atomic.explaining_full_disk(output, _FREE_SPACE):
            yield
    except OSError as error:
        raise _unwritable(output, error) from None


@contextmanager
def _claimed(output: Path, stem: Path) -> Iterator[Path]:
    """Hold the lock of `output`, and yield a free path for its draft. Both start with `stem`, and go in the end."""
    lock_file, draft = Path(f"{stem}.lock"), Path(f"{stem}.{secrets.token_hex(4)}.partial")
    lock = FileLock(lock_file, blocking=False)

    def clean_up() -> None:
        _remove(draft)
        _remove(lock_file)  # before it is released, or it might be the next command's

    with writing_to(output):
        stem.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            problem = f"{output} is being written by another command."
            raise UserError(problem, "Wait for it, or give another --output.") from None
        except (OSError, NotImplementedError):
            pass  # on a file system without locks, the first to finish wins
    try:
        with exiting_on_signals(clean_up):
            try:
                if lock.is_locked:  # so any other draft is that of a command that was killed
                    for abandoned in stem.parent.glob(f"{glob.escape(stem.name)}.{'[0-9a-f]' * 8}.partial"):
                        _remove(abandoned)
                yield draft
            finally:
                clean_up()
    finally:
        lock.release()


@contextmanager
def _naming_the_failed_file(output: Path, draft: Path) -> Iterator[None]:
    """Explain a failure of the system in a block that both reads inputs and writes `draft`."""
    try:
        with atomic.explaining_full_disk(output, _FREE_SPACE, written=draft):
            yield
    except OSError as error:
        file, cause = atomic.failed_file(error), error.strerror or first_line(error).rstrip(".")
        if file is None:
            problem = f"Reading the input, or writing {output}, failed: {cause}."
            raise GlottaError(problem, "Check both, and the disks that they are on.") from error
        if file.is_relative_to(draft):
            raise _unwritable(output, error) from None
        raise UserError(f"{file}: {cause}.", "Check that it is there, and that you may use it.") from None


def _unwritable(output: Path, error: OSError) -> UserError:
    return UserError(f"{output} cannot be written: {error.strerror or first_line(error)}.", "Give another --output.")


def _require_empty(output: Path) -> None:
    def is_content(name: str) -> bool:
        return name != LOST_AND_FOUND and not (name.startswith(f"{_INSIDE}.") and name.endswith((".lock", ".partial")))

    if os.path.lexists(output) and (not output.is_dir() or any(is_content(entry.name) for entry in output.iterdir())):
        raise UserError(f"{output} exists and is not an empty folder.", "Give another --output, or remove it.")


def _move_contents(draft: Path, folder: Path) -> None:
    """Move all that `draft` holds into `folder`, or nothing."""
    names = sorted(entry.name for entry in draft.iterdir())
    try:
        for name in names:
            (draft / name).rename(folder / name)
    except BaseException:
        for name in names:
            _remove(folder / name)
        raise


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
