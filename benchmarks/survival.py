"""Kills a run with SIGKILL at random moments, restarts it each time, and compares it with an undisturbed one."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    kills: int
    during_saves: int
    same_weights: bool
    same_metrics: bool


def survive(recipe: Path, folder: Path, kills: int, arguments: Sequence[str] = (), seed: int = 0) -> Outcome:
    calm, harried, rng = folder / "undisturbed", folder / "killed", random.Random(seed)

    def command(output: Path) -> list[str]:
        return [sys.executable, "-m", "glotta", "train", str(recipe), f"output={output}", *arguments]

    def is_saving() -> bool:
        return any(harried.glob("checkpoints/.*.partial"))

    subprocess.run(command(calm), check=True, capture_output=True)
    last = _metrics(calm, with_seconds=True)[-1]
    seconds_between_kills = last["seconds"] / (kills + 1)

    done = during_saves = 0
    for number in range(kills):
        with subprocess.Popen(command(harried), stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            assert process.stderr
            # One kill in five falls while the folder is being reopened, two while training, and two inside a save.
            cue = "Plan:" if number % 5 == 4 else "Training"
            next((line for line in process.stderr if line.startswith(cue)), None)
            time.sleep(rng.uniform(0, 0.02 if cue == "Plan:" else seconds_between_kills))
            if number % 5 in (0, 2):
                _wait(process, is_saving)
            if process.poll() is not None:
                break
            os.killpg(process.pid, signal.SIGKILL)
            process.stderr.read()  # ends when the workers have gone too
        done, during_saves = done + 1, during_saves + (cue == "Training" and is_saving())
    subprocess.run(command(harried), check=True, capture_output=True)
    return Outcome(done, during_saves, _weights(calm) == _weights(harried), _metrics(calm) == _metrics(harried))


def _wait(process: subprocess.Popen[str], condition: Callable[[], bool]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.0002)


def _weights(run: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(run.glob("model/*.safetensors"))]


def _metrics(run: Path, *, with_seconds: bool = False) -> list[dict[str, float]]:
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    if with_seconds:
        return [line for line in lines if "seconds" in line]
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survival", description=__doc__)
    parser.add_argument("recipe", type=Path, help="one with frequent checkpoints; its output is replaced")
    parser.add_argument("--kills", type=int, default=30)
    args, for_train = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="glotta-survival-") as folder:
        outcome = survive(args.recipe, Path(folder), args.kills, [*for_train, "log.every=1"])
    print(outcome)
    sys.exit(0 if outcome.kills == args.kills and outcome.same_weights and outcome.same_metrics else 1)


if __name__ == "__main__":
    main()
