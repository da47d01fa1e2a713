"""Runs contenders side by side and compares the first, glotta, with each of the others."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

REPOSITORY = Path(__file__).parent.parent
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Result:
    """What a trainer reports about its training steps alone."""

    tokens: int  # never padding
    seconds: float
    loss: float


class Contender(Protocol):
    def prepare(self, folder: Path) -> list[str]:
        """Writes what the run needs into an empty folder, and returns the arguments for Python."""

    def read(self, folder: Path) -> Result:
        """Reads what the finished run left in the folder."""


@dataclass(frozen=True)
class Trial:
    result: Result
    peak_bytes: int

    @property
    def speed(self) -> float:
        return self.result.tokens / self.result.seconds


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[Trial]]:
    """Contenders take turns, so that a slow spell of the machine does not fall on one of them alone."""
    trials: dict[str, list[Trial]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name, contender in contenders.items():
            trial = run_trial(name, contender)
            trials[name].append(trial)
            print(f"round {number} of {rounds}, {name}: {trial.speed:,.0f} tokens/s", file=sys.stderr)
    return trials


def run_trial(name: str, contender: Contender) -> Trial:
    """A fresh process each time: it inherits no warm state, and its peak memory is its own."""
    with tempfile.TemporaryDirectory(prefix="glotta-trial-") as temporary:
        folder = Path(temporary)
        command = [sys.executable, *contender.prepare(folder)]
        environment = os.environ | {"GLOTTA_CACHE": str(folder / "cache")}
        log_path = folder / "output.log"
        with (
            log_path.open("wb") as log,
            subprocess.Popen(command, cwd=REPOSITORY, env=environment, stdout=log, stderr=log) as process,
        ):
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            tail = "\n".join(log_path.read_text(errors="replace").splitlines()[-30:])
            sys.exit(f"{name} failed with status {process.returncode}. Its last lines:\n{tail}")
        return Trial(contender.read(folder), usage.ru_maxrss * MAXRSS_UNIT)


def format_table(trials: Mapping[str, Sequence[Trial]]) -> str:
    """Medians over the rounds, as Markdown that can be pasted into the docs."""
    ours = next(iter(trials))
    rows = [["trainer", "tokens/s", "min-max", "tokens", "peak RAM", "loss", f"{ours}'s speed-up"]]

    def middle(name: str, figure: Callable[[Trial], float]) -> float:
        return median(map(figure, trials[name]))

    our_speed = middle(ours, lambda trial: trial.speed)
    for name in trials:
        speeds = [trial.speed for trial in trials[name]]
        rows.append(
            [
                name,
                f"{median(speeds):,.0f}",
                f"{min(speeds):,.0f}-{max(speeds):,.0f}",
                f"{middle(name, lambda trial: trial.result.tokens):,.0f}",
                f"{middle(name, lambda trial: trial.peak_bytes) / 1e9:.2f} GB",
                f"{middle(name, lambda trial: trial.result.loss):.3f}",
                "" if name == ours else f"{our_speed / median(speeds):.2f}x",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
