"""The small model and the chats that the cases of correctness train on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path

from benchmarks.gpu.bench import Bench, Skipped
from benchmarks.gpu.shapes import SMALL, TINY, Shape
from benchmarks.gpu.synthetic import INSTRUCTIONS, TINY_CHATS, Chats
from glotta.console import log
from glotta.runs.folder import RunFolder


def shape_for(bench: Bench) -> Shape:
    return TINY if bench.rehearse else SMALL


def chats_for(bench: Bench) -> Chats:
    return TINY_CHATS if bench.rehearse else INSTRUCTIONS


def require_package(name: str) -> None:
    if find_spec(name) is None:
        raise Skipped(f"{name} is not installed")


def losses_of(run: Path) -> list[float]:
    return [line["loss"] for line in RunFolder(run).metrics.read() if "loss" in line]


@contextmanager
def logged() -> Iterator[list[str]]:
    """What glotta says inside the block, once that has ended."""
    lines: list[str] = []
    log.addHandler(handler := BufferingHandler(capacity=10**6))
    try:
        yield lines
    finally:
        log.removeHandler(handler)
        lines += [record.getMessage() for record in handler.buffer]


def fallbacks(lines: list[str]) -> list[str]:
    """The lines in which glotta gives up a fast path."""
    return [line for line in lines if re.search(r"Not using|without torch\.compile|no fast path", line)]
