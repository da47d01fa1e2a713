"""Files on disk: atomic writes, checksums, locks and output folders."""

from glotta.storage.atomic import explaining_full_disk, read_json, write_json
from glotta.storage.checksums import (
    cache_folder,
    fingerprint,
    fingerprint_files,
    hash_file,
    remembered_hash,
    running_hash,
)
from glotta.storage.locks import LOCK_FILE, locked_folder
from glotta.storage.output import output_folder

__all__ = [
    "LOCK_FILE",
    "atomic",
    "cache_folder",
    "explaining_full_disk",
    "fingerprint",
    "fingerprint_files",
    "hash_file",
    "locked_folder",
    "output_folder",
    "read_json",
    "remembered_hash",
    "running_hash",
    "write_json",
]
