"""Files on disk: atomic writes, checksums, locks and output folders."""

from glotta.storage.atomic import explaining_full_disk, read_json, write_json
from glotta.storage.checksums import cache_folder, fingerprint, fingerprint_files, hash_file
from glotta.storage.output import output_folder

__all__ = [
    "atomic",
    "cache_folder",
    "explaining_full_disk",
    "fingerprint",
    "fingerprint_files",
    "hash_file",
    "output_folder",
    "read_json",
    "write_json",
]
