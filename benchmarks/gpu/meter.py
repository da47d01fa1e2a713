"""One clock for every trainer. It hangs on PyTorch's hook after an optimizer's step, so all work between two counts."""

import resource
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import median

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ProfilerActivity, profile

from benchmarks.gpu.bench import Figures
from benchmarks.harness import MAXRSS_UNIT

WARM_UP, TIMED = 3, 5
STEPS = WARM_UP + TIMED + 1  # the last is profiled, off the clock

_KERNELS_LISTED, _NAME_LENGTH = 15, 120


class Enough(Exception):
    """Ends a run before it saves anything."""


class Meter:
    """`tokens` are those of each step, and `steps_done` counts a trainer's steps before the one that is ending."""

    def __init__(self, device: str, tokens: Sequence[int], steps_done: Callable[[], int]) -> None:
        self._is_gpu, self._tokens, self._steps_done = device == "cuda", tokens, steps_done
        self._ends: dict[int, float] = {}
        self._peaks: dict[int, int] = {}
        self._profile: profile | None = None

    def measure(self, train: Callable[[], object]) -> Figures:
        self._ends[0] = time.perf_counter()
        with register_optimizer_step_post_hook(self._note_step), suppress(Enough):
            train()
        # A step that overflows fp16 is skipped, and so has no end here.
        timed = [step for step in range(WARM_UP + 1, STEPS) if {step - 1, step} <= self._ends.keys()]
        rates = [self._tokens[step - 1] / (self._ends[step] - self._ends[step - 1]) for step in timed]
        rate = median(rates)  # not the mean, in which one late recompilation would show
        return {
            "tokens_per_second": rate,
            "tokens_per_second_by_step": rates,
            "tokens_per_step": sum(self._tokens) // STEPS,
            "peak_memory_bytes": max(peak for step, peak in self._peaks.items() if step > WARM_UP),
            "warm_up_peak_memory_bytes": max(peak for step, peak in self._peaks.items() if step <= timed[0]),
            "warm_up_seconds": self._ends[timed[0] - 1] - self._ends[0],
        } | self._kernels(self._tokens[-1] / rate)

    def _note_step(self, *_: object) -> None:
        if self._is_gpu:
            torch.cuda.synchronize()
        now, step = time.perf_counter(), self._steps_done() + 1
        self._ends[step], self._peaks[step] = now, self._take_peak()
        if self._profile:
            self._profile.stop()
            raise Enough
        if step >= STEPS - 1:
            self._profile = profile(activities=[ProfilerActivity.CUDA if self._is_gpu else ProfilerActivity.CPU])
            self._profile.start()

    def _take_peak(self) -> int:
        if not self._is_gpu:
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak

    def _kernels(self, step_seconds: float) -> Figures:
        """Where `device_busy` is well under 1, the GPU waits for the host."""
        own_time = "self_device_time_total" if self._is_gpu else "self_cpu_time_total"
        kernels = sorted((getattr(each, own_time), each.key, each.count) for each in self._profile.key_averages())
        if not (microseconds := sum(own for own, *_ in kernels)):
            return {"kernels": "the profiler sees none on this machine"}
        longest = [
            {"name": name[:_NAME_LENGTH], "share": own / microseconds, "calls": calls}
            for own, name, calls in reversed(kernels[-_KERNELS_LISTED:])
        ]
        return {"kernels": longest} | ({"device_busy": microseconds / 1e6 / step_seconds} if self._is_gpu else {})
