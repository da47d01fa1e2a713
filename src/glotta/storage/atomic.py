"""Atomic writes: a file or folder is either complete or absent, whenever the process is killed."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glotta.errors import GlottaError


def write_text(path: Path, text: str) -> None:
    with new_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft path to write, which atomically replaces `path` only if the block completes."""
    draft = draft_of(path)
    yield draft
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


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
    for entry in (*draft.rglob("*"), draft):
        flush(entry)
    remove_folder(path)
    draft.rename(path)
    flush(path.parent)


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
def explaining_full_disk(folder: Path, remedy: str) -> Iterator[None]:
    """Turn an out-of-space error in the block into a `GlottaError` that names `folder` and `remedy`."""
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers pass the system's error on as text only.
        codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = next((os.strerror(code) for code in codes if os.strerror(code) in str(error)), None)
        if cause is None:
            raise
        raise GlottaError(f"{folder}: the disk is full ({cause}).", f"{remedy}") from None
