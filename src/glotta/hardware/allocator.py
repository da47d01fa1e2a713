"""Settings of the memory allocators. Where the environment has its own, those stand."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from glotta.internals import pytorch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_FROM_HEAP = 32 << 20  # glibc's own limit. Larger blocks would also leave holes that nothing fills.
_USUAL_TRIM, _NEVER = 2 * _LARGEST_FROM_HEAP, -1


def use_expandable_segments(device: torch.device) -> None:
    """Micro-batches differ in size, and would leave CUDA's memory in fragments that none of them fits."""
    settings = "".join(os.environ.get(name, "") for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"))
    if device.type == "cuda" and platform.system() == "Linux" and not settings:
        pytorch.set_allocator_settings("expandable_segments:True")


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """glibc gives large blocks back as they are freed, so each step on a CPU would fault in its activations anew."""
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
    """glibc would hold on to the weights of layer after layer, as holes between small blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
