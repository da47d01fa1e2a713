"""How to start each kind of trainer, and where it leaves its figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import yaml

from benchmarks.harness import Result


@dataclass(frozen=True)
class Glotta:
    """`glotta train`, as a user runs it. The recipe's `output` and `log` are filled in here."""

    recipe: dict[str, Any]

    def prepare(self, folder: Path) -> list[str]:
        path = folder / "recipe.yaml"
        path.write_text(yaml.safe_dump(self.recipe | {"output": "run", "log": {"every": 1, "to": []}}))
        return ["-m", "glotta", "train", str(path)]

    def read(self, folder: Path) -> Result:
        lines = map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines())
        steps = [line for line in lines if "loss" in line]
        return Result(steps[-1]["tokens"], steps[-1]["seconds"], mean(step["loss"] for step in steps))


@dataclass(frozen=True)
class Peer:
    """A program in `benchmarks.peers`, which reads a spec and writes a `Result`, both as JSON."""

    program: str
    spec: dict[str, Any]

    def prepare(self, folder: Path) -> list[str]:
        path = folder / "spec.json"
        path.write_text(json.dumps(self.spec))
        return ["-m", f"benchmarks.peers.{self.program}", str(path), str(folder / "result.json")]

    def read(self, folder: Path) -> Result:
        return Result(**json.loads((folder / "result.json").read_text()))
