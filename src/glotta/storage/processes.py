"""The cores that this process may use, and workers on them."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from glotta.errors import GlottaError
from glotta.storage.signals import exit_with_parent

Given = TypeVar("Given")
Found = TypeVar("Found")

_FEW_CORES = 4  # up to this many, hyperthreads count as cores
_BEFORE_FORKING = 4  # items. So few would not repay it, and workers inherit the caches that they fill


def usable_cores() -> int:
    """How many CPU threads to compute with.

    PyTorch's own count ignores a container's quota, and on a small cloud machine leaves half the CPUs idle.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := control_group("cpu.max"):
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores if cores <= _FEW_CORES else min(cores, max(_FEW_CORES, psutil.cpu_count(logical=False) or cores))


def control_group(limit: str) -> list[int] | None:
    """The numbers in a cgroup limit file, or None if there is no such limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", limit).read_text().split()]
    except (OSError, ValueError):  # not Linux, or "max"
        return None


def map_on_every_core(function: Callable[[Given], Found], items: Iterable[Given]) -> Generator[Found, None, None]:
    """`map`, in forked processes, which start at once and share this one's memory. Only Linux forks safely.

    Each has a pipe of its own. The standard pools share one, and wait for ever if a worker is killed as it writes.
    """
    items, cores = iter(items), usable_cores()
    can_fork = sys.platform == "linux" and cores > 1 and not multiprocessing.current_process().daemon
    yield from map(function, islice(items, _BEFORE_FORKING if can_fork else None))
    with ExitStack() as stack:
        busy: deque[_Worker] = deque()
        for item in items:
            if len(busy) <= cores:  # a spare one works while another waits to hand in its result
                worker, results = stack.enter_context(closing(_Worker(function))), []
            else:
                worker = busy.popleft()
                results = [worker.result()]
            worker.give(item)
            busy.append(worker)
            yield from results
        yield from (worker.result() for worker in busy)


class _Worker:
    """A forked process that applies a function to one item at a time."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        with theirs:
            self._process = context.Process(target=_serve, args=(function, theirs, os.getpid()), daemon=True)
            self._process.start()

    def give(self, item: Any) -> None:
        with suppress(OSError):  # `result` reports it
            self._pipe.send(item)

    def result(self) -> Any:
        try:
            result = self._pipe.recv()
        except (EOFError, OSError):
            raise GlottaError("A worker process was killed, perhaps for lack of memory.", "Run this again.") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(function: Callable[[Any], Any], pipe: Connection, parent: int) -> None:
    gc.freeze()  # or collecting would copy every page that is shared with the parent
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGHUP):  # the parent gets them too, and ends its workers
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    exit_with_parent(parent)
    while True:
        item = pipe.recv()
        try:
            pipe.send(function(item))
        except Exception as error:
            error.add_note(traceback.format_exc())
            pipe.send(error)
