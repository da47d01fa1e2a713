"""How to start each kind of trainer, and where it leaves its figures."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import Result

Judge = Callable[[Path], float]  # the validation loss of a saved model


@dataclass(frozen=True)
class Glotta:
    """`glotta train`, as a user runs it. The recipe's `output` and `log` are filled in here."""

    recipe: dict[str, Any]
    judge: Judge | None = None

    def prepare(self, folder: Path) -> list[str]:
        path = folder / "recipe.yaml"
        path.write_text(yaml.safe_dump(self.recipe | {"output": "run", "log": {"every": 1, "to": []}}))
        return ["-m", "glotta", "train", str(path)]

    def read(self, folder: Path) -> Result:
        lines = map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines())
        return Result([line for line in lines if "loss" in line], self.judge and self.judge(folder / "run" / "model"))


@dataclass(frozen=True)
class Peer:
    """A program that reads a spec and writes its steps, both as JSON."""

    program: str
    spec: dict[str, Any]
    judge: Judge | None = None
    package: str = "benchmarks.peers"

    def prepare(self, folder: Path) -> list[str]:
        path = folder / "spec.json"
        path.write_text(json.dumps(self.spec))
        return ["-m", f"{self.package}.{self.program}", str(path), str(folder / "result.json")]

    def read(self, folder: Path) -> Result:
        steps = json.loads((folder / "result.json").read_text())
        return Result(steps, self.judge and self.judge(folder / "run" / "model"))
