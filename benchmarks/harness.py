"""Runs glotta and a peer side by side, each in several settings, and compares the best of each."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, median
from typing import Any, Protocol

REPOSITORY = Path(__file__).parent.parent
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

# Runs Python with its arguments, and prints that child's peak memory last. Linux starts a child's peak at its
# parent's, so this small process stands between the two.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print("", usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Result:
    """What a trainer reports about its training steps alone."""

    steps: list[dict[str, float]]  # `loss`, and running totals of `tokens` (never padding) and `seconds`
    validation_loss: float | None

    @property
    def tokens(self) -> float:
        return self.steps[-1]["tokens"]

    @property
    def seconds(self) -> float:
        return self.steps[-1]["seconds"]

    @property
    def output(self) -> Any:
        return self.steps[-1]["output"]

    @property
    def operations_per_token(self) -> float:
        """What the job cannot do without. Only glotta's training reports it."""
        return sum(step.get("flops", 0) for step in self.steps) / self.tokens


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
        """After the first step, which warms up and compiles, and would weigh on a short job as on no real one."""
        first = self.result.steps[0]
        return (self.result.tokens - first["tokens"]) / (self.result.seconds - first["seconds"])


@dataclass(frozen=True)
class Target:
    speed_up: float
    memory: float = 1.25  # times the peer's, at most
    share_of_peak: float | None = None


@dataclass(frozen=True)
class Verdict:
    job: str
    speed_up: float
    target: Target
    memory: float  # as a multiple of the peer's
    share_of_peak: float | None = None

    @classmethod
    def of(
        cls, job: str, speed_up: float, target: Target, ours: Sequence[Trial], theirs: Sequence[Trial], peak: float
    ) -> "Verdict":
        share = _speed(ours) * ours[0].result.operations_per_token / peak
        return cls(job, speed_up, target, _memory(ours) / _memory(theirs), share)

    def row(self) -> dict[str, str]:
        target, share = self.target, f"{self.share_of_peak:.0%}" if self.share_of_peak else ""
        if target.share_of_peak:
            share += (
                f", {'at least' if self.share_of_peak >= target.share_of_peak else 'under'} {target.share_of_peak:.0%}"
            )
        return {
            "job": self.job,
            "speed-up": f"{self.speed_up:.2f}",
            "target": f"{target.speed_up:g}, {'met' if self.speed_up >= target.speed_up else 'missed'}",
            "memory": f"{self.memory:.2f}, {'within' if self.memory <= target.memory else 'over'} {target.memory:g}",
            "glotta's share of peak": share,
        }


@dataclass(frozen=True)
class Race:
    job: str
    ours: dict[str, list[Trial]]
    theirs: dict[str, list[Trial]]
    peak: float

    @property
    def our_best(self) -> str:
        return max(self.ours, key=lambda name: _speed(self.ours[name]))

    @property
    def their_best(self) -> str:
        return max(self.theirs, key=lambda name: _speed(self.theirs[name]))

    def verdict(self, target: Target) -> Verdict:
        ours, theirs = self.ours[self.our_best], self.theirs[self.their_best]
        return Verdict.of(self.job, _speed(ours) / _speed(theirs), target, ours, theirs, self.peak)

    def row(self, name: str) -> dict[str, str]:
        trials, needed = (self.ours | self.theirs)[name], self.ours[self.our_best][0].result.operations_per_token
        speeds, first = [trial.speed for trial in trials], trials[0].result
        row = {
            "contender": name,
            "tokens/s": f"{median(speeds):,.0f}",
            "range": f"{min(speeds):,.0f}-{max(speeds):,.0f}" if len(trials) > 1 else "one run",
            "tokens": f"{first.tokens:,.0f}",
            "all steps": f"{median(trial.result.seconds for trial in trials):.0f} s",
            "peak RAM": f"{_memory(trials) / 1e9:.2f} GB",
        }
        if needed:
            row["share of peak"] = f"{median(speeds) * needed / self.peak:.0%}"
            row["mean loss"] = f"{mean(step['loss'] for step in first.steps):.3f}"
        return row | ({"validation loss": f"{first.validation_loss:.3f}"} if first.validation_loss else {})


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path  # for what a job prepares
    precision: str
    rounds: int
    peak: float  # operations a second
    without: Sequence[str] = ()  # the names of settings that are not run
    left_out: set[str] = field(default_factory=set)  # those of them that a job had

    def race(self, job: str, ours: Mapping[str, Contender], theirs: Mapping[str, Contender]) -> Race:
        """Every setting runs once. Then each side's best take turns, so that a slow spell falls on both."""
        if left_out := [name for name in (*ours, *theirs) if name in self.without]:
            print(f"\n{job} is run without: {'; '.join(left_out)}.", flush=True)
        self.left_out.update(left_out)
        ours, theirs = ({name: side[name] for name in side if name not in left_out} for side in (ours, theirs))
        if not (ours and theirs):
            sys.exit(f"--without leaves one side of {job} no setting.")
        race, contenders = Race(job, {n: [] for n in ours}, {n: [] for n in theirs}, self.peak), {**ours, **theirs}
        for number in range(self.rounds):
            for name in (race.our_best, race.their_best) if number else contenders:
                (race.ours | race.theirs)[name].append(trial := run_trial(name, contenders[name]))
                print(f"{job}, round {number + 1}, {name}: {trial.speed:,.0f} tokens/s", file=sys.stderr, flush=True)
        print(f"\n## {job}\n\n{markdown([race.row(name) for name in contenders])}", flush=True)
        return race


def run_trial(name: str, contender: Contender) -> Trial:
    """A fresh process each time: it inherits no warm state, and its peak memory is its own."""
    with tempfile.TemporaryDirectory(prefix="glotta-trial-") as temporary:
        folder = Path(temporary)
        command = [sys.executable, "-c", MEASURE, *contender.prepare(folder)]
        environment = os.environ | {"GLOTTA_CACHE": str(folder / "cache")}
        done = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, errors="replace")
        if done.returncode != 0:
            tail = "\n".join(done.stderr.splitlines()[-30:])
            sys.exit(f"{name} failed with status {done.returncode}. Its last lines:\n{tail}")
        return Trial(contender.read(folder), int(done.stdout.split()[-1]) * MAXRSS_UNIT)


def markdown(records: Sequence[Mapping[str, str]]) -> str:
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _speed(trials: Sequence[Trial]) -> float:
    return median(trial.speed for trial in trials)


def _memory(trials: Sequence[Trial]) -> float:
    return median(trial.peak_bytes for trial in trials)
