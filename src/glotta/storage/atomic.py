"""Atomic writes: a file or folder is either complete or absent, whenever the process is killed."""

import errno
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from glotta.errors import GlottaError


def write_text(path: Path, text: str) -> None:
    with new_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def new_file(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yield a draft path to write, which atomically replaces `path` only if the block completes."""
    draft = draft or draft_of(path)
    try:
        draft.unlink(missing_ok=True)
        draft.touch()
        usual_mode = draft.stat().st_mode
        yield draft
        _set_mode(draft, usual_mode)
        flush(draft)
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    flush(path.parent)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder to fill, which replaces `path` only if the block completes."""
    draft = start_draft(path)
    try:
        yield draft
        publish(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_of(path: Path) -> Path:
    """The hidden path beside `path` at which it is written until it is complete."""
    return path.with_name(f".{path.name}.partial")


def start_draft(path: Path) -> Path:
    """Create and return an empty draft folder for `path`, discarding any earlier one."""
    draft = draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    return draft


def publish(draft: Path, path: Path) -> None:
    """Sync the folder `draft` to disk and rename it to `path`, replacing what was there."""
    seal(draft)
    remove_folder(path)
    draft.rename(path)
    flush(path.parent)


def seal(draft: Path) -> None:
    """Give the files in the folder `draft` the mode that the umask asks for, and sync them to disk."""
    usual_mode = draft.stat().st_mode  # the umask itself cannot be read without setting it, for all threads
    for entry in (*draft.rglob("*"), draft):
        if entry.is_file() and not entry.is_symlink():
            _set_mode(entry, usual_mode)
        flush(entry)


def _set_mode(file: Path, usual_mode: int) -> None:
    """safetensors writes files for their owner alone, and a server or a colleague is another user."""
    with suppress(OSError):  # some file systems have no modes
        file.chmod(stat.S_IMODE(usual_mode) & 0o666)


def remove_folder(path: Path) -> None:
    """Delete a folder if it exists. It is renamed first, so a half-deleted one never has the original name."""
    if path.exists():
        doomed = path.with_name(f".{path.name}.removed.partial")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))


def flush(path: Path) -> None:
    """Call fsync on a file or folder."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explaining_full_disk(folder: Path, remedy: str, *, written: Path | None = None) -> Iterator[None]:
    """Turn an out-of-space error in the block into a `GlottaError` that names `folder` and `remedy`.

    If `written` says where the block writes for `folder`, a file elsewhere, such as in a cache, is named itself.
    """
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers pass the system's error on as text only.
        codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = next((os.strerror(code) for code in codes if os.strerror(code) in str(error)), None)
        if cause is None:
            raise
        if written and (file := failed_file(error)) and not file.is_relative_to(written):
            folder, remedy = file, "Free space there."
        raise GlottaError(f"{folder}: the disk is full ({cause}).", remedy) from None


def failed_file(error: Exception) -> Path | None:
    """The file that an error of the system is about, if it says so. Of a copy or a move, that is the target."""
    name = (error.filename2 or error.filename) if isinstance(error, OSError) else None
    return Path(os.fsdecode(name)).absolute() if isinstance(name, str | bytes | os.PathLike) else None
