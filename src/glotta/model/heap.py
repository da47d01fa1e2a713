"""The C library's heap, for work that goes through a model a layer at a time."""

import ctypes
import platform


def give_back_freed_memory() -> None:
    """glibc would hold on to the weights of layer after layer, as holes between small blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
