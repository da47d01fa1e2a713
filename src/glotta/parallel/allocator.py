"""Keeping freed memory for the next step, on a CPU.

glibc gives large blocks back as they are freed, so each step would fault in and zero its activations anew.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_FROM_HEAP = 32 << 20  # glibc's own limit. Larger blocks would also leave holes that nothing fills.
_USUAL_TRIM, _NEVER = 2 * _LARGEST_FROM_HEAP, -1


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """Does nothing for another device or C library, or where the environment has its own settings for malloc."""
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
