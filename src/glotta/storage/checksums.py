"""Content hashes, which identify data and models wherever they are moved, and the cache folder that they key."""

import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xxhash

from glotta.errors import UserError

# A file may change twice within one tick of its clock, so only a settled file's hash is remembered.
_SETTLED_SECONDS = 2
_WORTH_REMEMBERING_BYTES = 1 << 20


def cache_folder(part: str) -> Path:
    """The subfolder `part` of glotta's cache, created if it is missing."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or ("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    folder = Path(os.environ.get("GLOTTA_CACHE") or Path(user_cache, "glotta")).expanduser() / part
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}.", "Set GLOTTA_CACHE to a folder that you can write to.") from None
    return folder


def fingerprint(*values: Any) -> str:
    """A hex digest of JSON-serializable values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def hash_file(path: Path) -> str:
    return running_hash(path).hexdigest()


def running_hash(path: Path, size: int = sys.maxsize) -> xxhash.xxh3_128:
    """The hash of the file's first `size` bytes, to which more can be added."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(min(size, 1 << 22)):
            digest.update(block)
            size -= len(block)
    return digest


def fingerprint_files(paths: Iterable[Path]) -> str:
    """A hex digest of the files' contents and order alone. A large file is read again only after it changes."""
    try:
        return fingerprint([remembered_hash(path) for path in paths])
    except PermissionError as error:
        raise UserError(f"{error.filename}: {error.strerror}.", "Make it accessible to this user.") from None


def remembered_hash(path: Path) -> str:
    """`hash_file`, cached on disk by the file's path, inode, size and timestamps."""
    stat = path.stat()
    if stat.st_size < _WORTH_REMEMBERING_BYTES or time.time() - stat.st_ctime < _SETTLED_SECONDS:
        return hash_file(path)
    version = fingerprint(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = cache_folder("hashes") / version
    if not note.exists() or len(digest := note.read_text()) != len(version):
        note.write_text(digest := hash_file(path))
    return digest
