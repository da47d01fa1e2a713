"""Measures how fast a device multiplies matrices."""

import time
from collections.abc import Iterable
from functools import cache

import torch

from glotta.internals import pytorch
from glotta.kernels import BACKENDS

Shape = tuple[int, int, int]  # tokens, inputs, outputs

_SHAPES: dict[str, Shape] = {"cpu": (512, 512, 1024), "other": (4096, 4096, 4096)}
_SECONDS = 0.15
_NARROWEST_MODEL = 256  # in a narrower one, the time goes to calls and not to products
_TRIAL_TOKENS = 512
_TRIAL_WIDTH = 1024
_CLEAR_WIN = 1.15  # well above a trial's noise, so that a machine makes the same choice each time


def can_choose_backend(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN is a choice of matmul backend: for fp32 on a CPU.

    In half precision, PyTorch calls it by itself.
    """
    return device.type == "cpu" and dtype == torch.float32 and pytorch.has_onednn_linear()


@cache
def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The device's peak FLOP/s, from the fastest matmul of a quick benchmark."""
    return max(rates(device, dtype, _SHAPES.get(device.type, _SHAPES["other"])).values())


def rates(device: torch.device, dtype: torch.dtype, shape: Shape, seconds: float = _SECONDS) -> dict[str, float]:
    """The best FLOP/s of each matmul backend. They take turns, so that a busy moment affects them all."""
    names: Iterable[str] = BACKENDS if can_choose_backend(device, dtype) else ["default"]
    tokens, inputs, outputs = shape
    # A GPU clocks higher on constant matrices than on real ones.
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(rows, inputs, generator=generator).to(device, dtype) for rows in (tokens, outputs))

    def timed(name: str) -> float:
        started = time.perf_counter()
        BACKENDS[name](x, weight.T)[0, 0].item()  # reading waits for a GPU
        return time.perf_counter() - started

    best = {name: timed(name) for name in names}  # the first also loads the kernel
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        best = {name: min(shortest, timed(name)) for name, shortest in best.items()}
    return {name: 2 * tokens * inputs * outputs / shortest for name, shortest in best.items()}


def fastest_backend(device: torch.device, dtype: torch.dtype, hidden: int) -> str:
    """The matmul backend for a model of this width."""
    if hidden < _NARROWEST_MODEL or not can_choose_backend(device, dtype):
        return "default"
    width = min(hidden, _TRIAL_WIDTH)
    found = rates(device, dtype, (_TRIAL_TOKENS, width, 2 * width))
    return "onednn" if found["onednn"] > _CLEAR_WIN * found["default"] else "default"
