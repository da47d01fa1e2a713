"""Tuning of the CUDA and glibc memory allocators. Settings in the environment take precedence."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from glotta.internals import pytorch

# mallopt's parameter numbers, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_LARGEST_FROM_HEAP = 32 << 20  # glibc's own limit. Larger blocks would also leave holes that nothing fills.
_USUAL_TRIM = 2 * _LARGEST_FROM_HEAP  # the trim threshold that glibc pairs with that limit
_NEVER = -1  # the trim threshold that turns trimming off


def use_expandable_segments(device: torch.device) -> None:
    """Turn on CUDA's expandable segments, since micro-batches of varying size would fragment its memory."""
    settings = "".join(os.environ.get(name, "") for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"))
    if device.type == "cuda" and platform.system() == "Linux" and not settings:
        pytorch.set_allocator_settings("expandable_segments:True")


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """Keep glibc from returning freed memory to the system within the block, when training on a CPU.

    It returns large blocks as they are freed, so each step would page-fault its activations in again.
    """
    is_tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ)
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc" or is_tuned:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_HEAP)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _USUAL_TRIM)
        libc.malloc_trim(0)


def give_back_freed_memory() -> None:
    """Return freed heap memory to the system. glibc would keep each freed layer as a hole between small blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
