"""The hardware and software that a figure was measured on."""

import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from glotta.hardware.devices import DTYPES
from glotta.hardware.peak import rates

LIBRARIES = ("glotta", "torch", "transformers", "peft", "trl")
# NVIDIA's figures in TFLOP/s: dense bf16, or fp16 on a card without it. The first that a name contains counts.
_STATED_PEAKS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "A10": 125,
    "L4": 121,
    "T4": 65,
}


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def best_precision() -> str:
    """bf16 only where the hardware has it: emulated, it is several times slower than fp32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpu_info("flags").split())
    return "bf16" if native else "fp32"


def favours_eager_attention(precision: str) -> bool:
    """In bf16 on a CPU, plain attention can beat PyTorch's fused kernel."""
    return precision == "bf16" and not has_accelerator()


def peak(precision: str) -> float:
    """Operations a second in the fastest product of any back end, at the size that suits it best."""
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    sides = (512, 1024, 2048) if device.type == "cpu" else (4096, 8192)
    return max(max(rates(device, DTYPES[precision], (side, side, side), seconds=3).values()) for side in sides)


def stated_peak(card: str) -> float | None:
    """Operations a second in half precision, for a whole card of this name."""
    stated = (1e12 * rate for name, rate in _STATED_PEAKS.items() if re.search(rf"\b{name}\b", card))
    return None if "MIG" in card else next(stated, None)


def describe(precision: str) -> str:
    hardware = f"{_cpu_info('model name') or platform.machine()}, {torch.get_num_threads()} cores"
    if torch.cuda.is_available():
        hardware += f", {torch.cuda.get_device_name()}"
    elif torch.backends.mps.is_available():
        hardware += ", MPS"
    libraries = ", ".join(f"{name} {version_of(name)}" for name in LIBRARIES)
    return f"{hardware}, {precision}\nPython {platform.python_version()}, {libraries}"


def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def version_of(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "(not installed)"
