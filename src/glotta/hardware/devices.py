"""Choosing a device and a precision, and finding this machine's memory and cores."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from glotta.errors import UserError
from glotta.internals import pytorch
from glotta.storage import control_group, usable_cores

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "bad_alloc",
    "alloc_failed",
)


def choose_device(name: str = "auto", *, key: str = "--device") -> torch.device:
    """The device of that name, or for "auto" the fastest. `key` is where the user gave the name."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, is_present in present.items() if is_present)
    if name not in present:
        raise UserError(f'{key} is "{name}".', "Give auto, cpu, cuda or mps. CUDA_VISIBLE_DEVICES chooses among GPUs.")
    if not present[name]:
        cause, remedy = _why_absent(name)
        raise UserError(f"{key} is {name}, and {cause}.", f"{remedy}, or set {key} to auto or cpu.")
    return torch.device("cuda", 0) if name == "cuda" else torch.device(name)


def _why_absent(kind: str) -> tuple[str, str]:
    """Why there is no device of this kind, and the remedy."""
    if kind == "mps":
        return "this machine has no Apple GPU", "Use a Mac with Apple silicon"
    if not torch.backends.cuda.is_built():
        return f"this PyTorch ({torch.__version__}) is built without CUDA", "Install a CUDA build"
    return "PyTorch finds no NVIDIA GPU", "Check nvidia-smi and CUDA_VISIBLE_DEVICES"


def best_precision(device: torch.device) -> str:
    """The default precision: bf16 if the hardware has it natively, else fp16 on CUDA and fp32 elsewhere.

    Emulated bf16 is several times slower than fp32.
    """
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu" and pytorch.cpu_has_bf16():
        return "bf16"
    return "fp32"  # on MPS too: only the later Apple chips have bf16, and they gain little by it


def require_precision(precision: str, device: torch.device) -> None:
    """Refuse bf16 on a GPU that lacks it.

    On cards before Ampere, such as the T4 and the V100, most attention kernels reject it.
    """
    if precision == "bf16" and device.type == "cuda" and best_precision(device) != "bf16":
        raise UserError(f"train.precision is bf16, which the {describe(device)} lacks.", "Set it to fp16 or auto.")


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """Enable TF32 matmuls within the block, if `allowed`.

    TF32 rounds its inputs to 10 bits, so it must be asked for, and fp32 stays exact.
    """
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if allowed:
        matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        if allowed:
            matmul.fp32_precision = before


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Copies an array to the device. From pinned memory, the copy does not wait for the work that a GPU has queued."""
    tensor = torch.from_numpy(array).to(dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def memory_of(device: torch.device) -> int:
    """The device's total memory in bytes. For the CPU, a container's limit counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    limit = control_group("memory.max")
    return min(psutil.virtual_memory().total, limit[0]) if limit else psutil.virtual_memory().total


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` means out of memory. Only CUDA has an error class for it, so messages are matched too."""
    is_worded = isinstance(error, RuntimeError) and any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    return is_worded or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release_memory() -> None:
    """Collect garbage and empty the CUDA cache, so that other processes can have the memory."""
    gc.collect()
    torch.cuda.empty_cache()


def use_every_core(processes: int = 1) -> None:
    """Give PyTorch this process's share of the cores, unless OMP_NUM_THREADS is set."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, usable_cores() // processes))
