"""Runs each case in a process of its own, so that a crash or a hang loses only that case."""

import faulthandler
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from pkgutil import resolve_name

import psutil

from benchmarks.gpu.bench import GB, Bench, Figures, Skipped
from benchmarks.gpu.catalog import MACHINE, Case
from benchmarks.harness import REPOSITORY

# Imported once, by the process that the cases fork from. None of them starts CUDA, which a fork would not survive.
_PRELOADED = ["transformers.models.llama.modeling_llama", "transformers.trainer", "peft", "glotta.training.run"]
_SECONDS, _FAST_CARD = 150, 300e12  # a case's limit, which is four times that on any slower device
_FILES_BYTES = 40 * GB
_LINES_OF_AN_ERROR = 40


class NoGpu(Exception):
    pass


def run_cases(cases: list[Case], *, rehearse: bool) -> Generator[Figures]:
    """The result of each case as it ends, after one that describes the machine."""
    with tempfile.TemporaryDirectory(prefix="glotta-gpu-", dir=_roomy_memory_folder()) as root:
        _set_environment(Path(root), rehearse=rehearse)
        bench, method = Bench(MACHINE.name, Path(root), rehearse), "forkserver"
        multiprocessing.set_forkserver_preload(_PRELOADED)
        (machine,) = Pool(bench, method).run([MACHINE])
        if not machine["ok"]:
            print("A forked process cannot use the GPU here, so each case imports everything anew, which is slower.")
            (machine,) = Pool(bench, method := "spawn").run([MACHINE])
        if "skipped" in machine:
            raise NoGpu(machine["skipped"])
        yield machine
        if machine["ok"]:
            seconds = _SECONDS * (1 if bench.card.peak_flops >= _FAST_CARD else 4)
            yield from Pool(bench, method, bench.card.memory_bytes, seconds).run(cases)


def _roomy_memory_folder() -> Path | None:
    """Writing 30 GB of weights to a slow disk would take minutes."""
    folder = Path("/dev/shm")
    if "TMPDIR" in os.environ or not folder.is_dir():
        return None
    return folder if min(shutil.disk_usage(folder).free, psutil.virtual_memory().available / 2) > _FILES_BYTES else None


def _set_environment(root: Path, *, rehearse: bool) -> None:
    """The checkout's glotta is the one that runs, installed or not."""
    folders = [str(REPOSITORY / "src"), str(REPOSITORY)]
    sys.path[:0] = folders
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")])),
        GLOTTA_CACHE=str(root / "cache"),
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",  # asking whether there is a GPU does not start CUDA
        CUDA_VISIBLE_DEVICES="" if rehearse else os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
    )


class Pool:
    """Starts cases in their order, and as many at once as the cores and the card's memory allow."""

    def __init__(self, bench: Bench, start_method: str, memory_bytes: int = 0, seconds: float = _SECONDS) -> None:
        self._bench, self._method, self._memory, self._seconds = bench, start_method, memory_bytes, seconds
        self._running: list[_Process] = []

    def run(self, cases: list[Case]) -> Iterator[Figures]:
        waiting = list(cases)
        try:
            while waiting or self._running:
                while waiting and self._has_room_for(case := waiting[0]):
                    self._running.append(
                        _Process(waiting.pop(0), self._bench.of(case.name), self._method, self._seconds)
                    )
                wait([each.process.sentinel for each in self._running], timeout=1)
                for ended in [each for each in self._running if each.is_over()]:
                    self._running.remove(ended)
                    yield ended.result()
        finally:
            for each in self._running:
                each.kill()

    def _has_room_for(self, case: Case) -> bool:
        others = [each.case for each in self._running]
        return not others or (
            len(others) < psutil.cpu_count()
            and sum(each.memory_bytes for each in (case, *others)) <= self._memory
            and not any(each.is_timed or each.name in case.after for each in (case, *others))
        )


class _Process:
    def __init__(self, case: Case, bench: Bench, start_method: str, seconds: float) -> None:
        self.case, self._bench, self._seconds = case, bench, seconds
        bench.folder.mkdir(parents=True, exist_ok=True)
        self.process = multiprocessing.get_context(start_method).Process(target=_work, args=(case, bench, seconds))
        self.process.start()
        self._started = time.monotonic()

    def is_over(self) -> bool:
        return not self.process.is_alive() or time.monotonic() - self._started > self._seconds

    def kill(self) -> None:
        """With the compiler's workers."""
        if self.process.is_alive():
            with suppress(psutil.NoSuchProcess):
                for each in psutil.Process(self.process.pid).children(recursive=True):
                    each.kill()
            self.process.kill()
        self.process.join()

    def result(self) -> Figures:
        is_late = self.process.is_alive()
        self.kill()
        if not self._bench.result_path.exists():
            cause = f"Stopped after {self._seconds} s." if is_late else f"Exit status {self.process.exitcode}."
            error = "\n".join([*_last_words(self._bench.folder / "log"), cause])
            return {"case": self.case.name, "ok": False, "seconds": self._elapsed(), "error": error}
        figures = self._bench.result()
        return {"case": self.case.name, "ok": not figures.get("faults"), "seconds": self._elapsed(), **figures}

    def _elapsed(self) -> float:
        return round(time.monotonic() - self._started, 1)


def _last_words(log: Path) -> list[str]:
    """The end of a log, or the start of the main thread's stack, which faulthandler prints last and innermost first."""
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    _, is_dumped, rest = text.rpartition("(most recent call first):\n")
    return rest.splitlines()[:_LINES_OF_AN_ERROR] if is_dumped else rest.splitlines()[-_LINES_OF_AN_ERROR:]


def _work(case: Case, bench: Bench, seconds: float) -> None:
    import torch

    with (bench.folder / "log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    faulthandler.dump_traceback_later(0.95 * seconds)  # where it hangs
    if bench.rehearse or not case.is_timed:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    if bench.rehearse:
        resolve_name("benchmarks.gpu.cuda_on_cpu:install")()
    try:
        figures = resolve_name(case.function)(bench, *case.arguments)
    except Skipped as reason:
        figures = {"skipped": str(reason)}
    bench.result_path.write_text(json.dumps(_rounded(figures)))


def _rounded(value: object) -> object:
    """To four digits. JSON has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.4g}") if abs(value) < float("inf") else str(value)
    return value
