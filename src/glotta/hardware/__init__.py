"""Devices, precisions, peak rates, memory allocators and the group of processes."""

from glotta.hardware.allocator import give_back_freed_memory, keeping_freed_memory, use_expandable_segments
from glotta.hardware.devices import (
    DTYPES,
    allowing_tf32,
    best_precision,
    choose_device,
    describe,
    is_out_of_memory,
    memory_of,
    release_memory,
    require_precision,
    to_device,
    use_every_core,
)
from glotta.hardware.peak import can_choose_backend, fastest_backend, peak_flops, rates
from glotta.hardware.world import World, is_launched, join, leave, start_process_group

__all__ = [
    "DTYPES",
    "World",
    "allowing_tf32",
    "best_precision",
    "can_choose_backend",
    "choose_device",
    "describe",
    "fastest_backend",
    "give_back_freed_memory",
    "is_launched",
    "is_out_of_memory",
    "join",
    "keeping_freed_memory",
    "leave",
    "memory_of",
    "peak_flops",
    "rates",
    "release_memory",
    "require_precision",
    "start_process_group",
    "to_device",
    "use_every_core",
    "use_expandable_segments",
]
