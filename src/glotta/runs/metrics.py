"""metrics.jsonl: a line for each logged step, and one for each validation."""

import json
import math
from pathlib import Path
from typing import Any

from glotta.storage import atomic

Metrics = dict[str, Any]


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Metrics]:
        if not self.path.exists():
            return []
        whole_lines = self.path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        # A power cut can leave zeros in place of the lines that were written after the last checkpoint.
        return [json.loads(line) for line in whole_lines if line.startswith("{") and "\0" not in line]

    def append(self, metrics: Metrics) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_line(metrics))

    def replace(self, history: list[Metrics]) -> None:
        atomic.write_text(self.path, "".join(map(_line, history)))


def _line(metrics: Metrics) -> str:
    """One line of JSON, with NaN and infinity as null."""
    valid = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in metrics.items()}
    return json.dumps(valid, ensure_ascii=False) + "\n"
