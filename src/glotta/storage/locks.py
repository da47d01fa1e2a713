"""Claiming an output folder for one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from glotta.errors import UserError

LOCK_FILE = ".lock"


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and holds its lock. A folder that another process holds is refused."""
    lock = FileLock(folder / LOCK_FILE, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"{folder} is in use by a run that is still going.", "Wait for it, stop it, or choose another output."
        ) from None
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or "its file system has no locks"
        raise UserError(f"output: cannot write to {folder}: {cause}.", "Choose another.") from None
    try:
        yield
    finally:
        lock.release()
