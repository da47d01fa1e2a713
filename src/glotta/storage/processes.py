"""The cores that this process may use, and workers on them."""

import math
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import psutil

from glotta.errors import GlottaError
from glotta.storage.signals import exit_with_parent

Given = TypeVar("Given")
Found = TypeVar("Found")

_FEW_CORES = 4  # up to this many, hyperthreads count as cores
_BEFORE_FORKING = 8  # items. So few would not repay it, and workers inherit the caches that they fill

_function: Callable[[Any], Any]  # in a worker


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


def map_ahead(
    pool: Executor, function: Callable[[Given], Found], items: Iterable[Given], ahead: int
) -> Iterator[Found]:
    """Like `pool.map`, but it reads only so many items `ahead` of the one whose result it yields."""
    started: deque[Future[Found]] = deque()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) > ahead:
            yield started.popleft().result()
    yield from (each.result() for each in started)


def map_on_every_core(function: Callable[[Given], Found], items: Iterable[Given]) -> Generator[Found, None, None]:
    """`map`, in forked processes, which start at once and share this one's memory. Only Linux forks safely."""
    items, workers = iter(items), usable_cores()
    can_fork = sys.platform == "linux" and workers > 1 and not multiprocessing.current_process().daemon
    yield from map(function, islice(items, _BEFORE_FORKING if can_fork else None))
    if not (following := list(islice(items, 1))):
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (function, os.getpid()))
    try:
        yield from map_ahead(pool, _work, chain(following, items), 2 * workers)
    except BrokenProcessPool:
        raise GlottaError("A worker process was killed, perhaps for lack of memory.", "Run this again.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[[Any], Any], parent: int) -> None:
    global _function
    _function = function
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGHUP):  # the parent gets them too, and ends its workers
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    exit_with_parent(parent)


def _work(item: Any) -> Any:
    return _function(item)
