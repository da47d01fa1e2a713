"""Files on disk: atomic writes, checksums, locks and output folders."""

from glotta.storage.atomic import explaining_full_disk, read_json, write_json
from glotta.storage.checksums import cache_folder, fingerprint, fingerprint_files, hash_file
from glotta.storage.locks import LOCK_FILE, locked_folder
from glotta.storage.output import LOST_AND_FOUND, output_file, output_folder, real_path, writing_to
from glotta.storage.signals import exiting_on_signals

__all__ = [
    "LOCK_FILE",
    "LOST_AND_FOUND",
    "atomic",
    "cache_folder",
    "exiting_on_signals",
    "explaining_full_disk",
    "fingerprint",
    "fingerprint_files",
    "hash_file",
    "locked_folder",
    "output_file",
    "output_folder",
    "read_json",
    "real_path",
    "write_json",
    "writing_to",
]
