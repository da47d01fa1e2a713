"""metrics.jsonl: a line for each logged step, one for each validation, and one for each scoring of `eval`."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import StrictFloat, StrictInt

from glotta.storage import as_type, atomic, refusing_damage

Metrics = dict[str, Any]


@dataclass
class _Line:
    """What any line has, and what a validation may."""

    step: StrictInt
    val_loss: StrictFloat | None = None
    val_sources: dict[str, StrictFloat | None] | None = None
    eval_accuracy: dict[str, StrictFloat] | None = None
    eval_accuracy_per_byte: dict[str, StrictFloat] | None = None


@dataclass
class _StepLine:
    step: StrictInt
    loss: StrictFloat | None
    tokens: StrictInt
    seconds: StrictFloat
    lr: StrictFloat | None = None
    grad_norm: StrictFloat | None = None
    source_tokens: dict[str, StrictInt] | None = None


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Metrics]:
        if not self.path.exists():
            return []
        history: list[Metrics] = []
        with refusing_damage(self.path, "Remove the broken line.") as reading:
            whole_lines = self.path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
            for number, line in enumerate(whole_lines, start=1):
                # A power cut can leave zeros in place of the lines that were written after the last checkpoint.
                if line.startswith("{") and "\0" not in line:
                    reading.line = number
                    history.append(metrics := json.loads(line))
                    as_type(_StepLine if "loss" in metrics else _Line, metrics)
        return history

    def append(self, metrics: Metrics) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_line(metrics))

    def replace(self, history: list[Metrics]) -> None:
        atomic.write_text(self.path, "".join(map(_line, history)))


def _line(metrics: Metrics) -> str:
    """One line of JSON, with NaN and infinity as null."""
    valid = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in metrics.items()}
    return json.dumps(valid, ensure_ascii=False) + "\n"
