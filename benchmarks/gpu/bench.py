"""What every case is given: the card that it runs on, and a folder to work in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, Any]

GB = 10**9


class Skipped(Exception):
    """A case cannot run here, for this reason."""


@dataclass(frozen=True)
class Card:
    name: str
    memory_bytes: int
    is_ampere_or_later: bool  # it has bf16 and flash attention
    peak_flops: float  # dense, in half precision
    peak_source: str  # "stated" or "measured"

    @property
    def precision(self) -> str:
        return "bf16" if self.is_ampere_or_later else "fp16"


@dataclass(frozen=True)
class Bench:
    case: str
    root: Path  # holds the folder of every case
    rehearse: bool

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else "cuda"

    @property
    def folder(self) -> Path:
        return self.root / self.case

    @property
    def result_path(self) -> Path:
        return self.folder / "result.json"

    @property
    def card(self) -> Card:
        return Card(**self.of("machine").result()["card"])

    def of(self, case: str) -> "Bench":
        return Bench(case, self.root, self.rehearse)

    def result(self) -> Figures:
        return json.loads(self.result_path.read_bytes())

    def recipe(self, base: Path, records: Path, **sections: Any) -> dict[str, Any]:
        """For a run in this case's folder that spends no time on validation, trackers or compiling."""
        recipe = {
            "output": str(self.folder / "run"),
            "model": {"base": str(base)},
            "data": {"train": str(records), "validation": 0},
            "train": {"device": self.device, "precision": self.card.precision, "compile": False},
            "log": {"every": 1, "to": []},
        }
        return recipe | {name: recipe.get(name, {}) | keys for name, keys in sections.items() if keys is not None}


def faults(checks: dict[str, object]) -> Figures:
    """`checks` maps what may be wrong to whether it is. NaN fails every comparison, so write `not error <= limit`."""
    return {"faults": [fault for fault, is_so in checks.items() if is_so]}
