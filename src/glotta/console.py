"""Logging and progress bars. All of it goes to standard error, which leaves standard output to results."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Context, Decimal
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from rich import progress
from rich.console import Console
from rich.text import Text

SECONDS_BETWEEN_PLAIN_LINES = 15
JSON_ESCAPE = "\\u{:04x}"

# A surrogate stands for a byte of a file's name, and is written as that byte.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")


def visible(text: str, escape: str = "\\x{:02x}") -> str:
    """The text with its control characters spelled out, so that data or a model cannot steer a terminal."""
    return _CONTROL.sub(lambda match: (escape if match[0] <= "\xff" else JSON_ESCAPE).format(ord(match[0])), text)


def for_stdout(text: str, escape: str = "\\x{:02x}") -> str:
    """A result as it should be printed: `visible` on a terminal, and exact in a pipe or a file."""
    return visible(text, escape) if sys.stdout.isatty() else text


class PlainConsole(Console):
    """A console that shows each string, in a line or in a table, as the text that it is."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(visible(text), **options)


stderr = PlainConsole(stderr=True, soft_wrap=True)


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            stderr.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            stderr.print(record.getMessage())


log = logging.getLogger("glotta")
log.setLevel(logging.INFO)
log.addHandler(_AboveProgressBars())
log.propagate = False

_said: list[set[str]] = []  # holds one set while a command runs


@contextmanager
def saying_each_once() -> Iterator[None]:
    """Scope one command, within which `say_once` does not repeat a message. The next command starts afresh."""
    _said.append(_said[-1] if _said else set())
    try:
        yield
    finally:
        _said.pop()


def say_once(message: str, level: int = logging.INFO) -> None:
    """Logs a message unless this command already has. A job reads a source several times."""
    said = _said[-1] if _said else set()
    if message not in said:
        said.add(message)
        log.log(level, message)


def warn_once(message: str) -> None:
    say_once(message, logging.WARNING)


class Transcript(logging.Handler):
    """Copies the log to a file. Lines wait in memory until there is a folder to write to."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._waiting: list[str] = []
        self.path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(visible(self.format(record)) + "\n")
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self._waiting)
            self._waiting.clear()


@contextmanager
def transcript() -> Iterator[Transcript]:
    """Attach a `Transcript` to the log within the block. An exception that ends the block is written to it too."""
    handler = Transcript()
    log.addHandler(handler)
    try:
        yield handler
    except Exception as error:
        with suppress(OSError):  # a full disk may be what it is about
            handler.emit(log.makeRecord(log.name, logging.ERROR, "", 0, "%s", (error,), None))
        raise
    finally:
        log.removeHandler(handler)


@contextmanager
def muted(is_muted: bool) -> Iterator[None]:
    """Log only errors within the block, if `is_muted`. Of a run's processes, all but the main one are muted."""
    level = log.level
    log.setLevel(logging.ERROR if is_muted else level)
    try:
        yield
    finally:
        log.setLevel(level)


class Progress:
    """A bar on a terminal, and a plain line now and then anywhere else. `total` is None when it is not known."""

    def __init__(self, title: str, total: float | None, done: float = 0) -> None:
        self._title, self._total, self._done_at_start = title, total, done
        self._started = self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=stderr,
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(visible(title), total=total, completed=int(done), status="")
        self._drawn = stderr.is_terminal and log.isEnabledFor(logging.INFO)

    def __enter__(self) -> Self:
        if self._drawn:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._drawn:
            self._bar.stop()

    def update(self, done: float, status: str, *, keep: bool = False) -> None:
        """Move on to `done`. With `keep`, the status also stays in the log as a line."""
        now = time.monotonic()
        if self._total and self._done_at_start < done < self._total:
            left = (now - self._started) * (self._total - done) / (done - self._done_at_start)
            status += f"  {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=done, status=visible(status))
        if keep or (not self._drawn and now - self._last_line > SECONDS_BETWEEN_PLAIN_LINES):
            log.info("%s  %s", self._title, status)
            self._last_line = now


def counted(number: int, noun: str) -> str:
    """The number with its noun, in the plural if need be: "1,200 tokens"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shown_number(number: float | str) -> str:
    """A number that the user gave, for a message: 1e+300 and not its 301 digits."""
    return (
        f"{Decimal(number).normalize(Context(6)):g}"
        if isinstance(number, int) and abs(number) >= 10**20
        else str(number)
    )


def listed(names: Iterable[str], at_most: int = 60) -> str:
    """The names joined by commas, with those beyond `at_most` only counted."""
    names = list(names)
    shown, more = ", ".join(names[:at_most]), len(names) - at_most
    return f"{shown} and {more:,} more" if more > 0 else shown
