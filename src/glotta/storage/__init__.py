"""Files on disk: atomic writes, checksums, locks and output folders, and the processes that write them."""

from glotta.storage.atomic import explaining_full_disk, read_json, write_json
from glotta.storage.checksums import (
    cache_folder,
    fingerprint,
    fingerprint_files,
    hash_file,
    remembered_hash,
    running_hash,
)
from glotta.storage.damage import as_type, refusing_damage
from glotta.storage.locks import LOCK_FILE, locked_folder
from glotta.storage.output import LOST_AND_FOUND, output_file, output_folder, writing_to
from glotta.storage.paths import places_needed, real_path
from glotta.storage.processes import control_group, map_on_every_core, usable_cores
from glotta.storage.signals import exit_with_parent, exiting_on_signals

__all__ = [
    "LOCK_FILE",
    "LOST_AND_FOUND",
    "as_type",
    "atomic",
    "cache_folder",
    "control_group",
    "exit_with_parent",
    "exiting_on_signals",
    "explaining_full_disk",
    "fingerprint",
    "fingerprint_files",
    "hash_file",
    "locked_folder",
    "map_on_every_core",
    "output_file",
    "output_folder",
    "places_needed",
    "read_json",
    "real_path",
    "refusing_damage",
    "remembered_hash",
    "running_hash",
    "usable_cores",
    "write_json",
    "writing_to",
]
