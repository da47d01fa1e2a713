"""Measures any `transformers.Trainer`, TRL's included, the way glotta measures itself."""

import json
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

# Trainer refuses bf16 on a CPU without `use_cpu`.
COMMON = {
    "save_strategy": "no",
    "report_to": "none",
    "logging_steps": 1,
    "use_cpu": not torch.accelerator.is_available(),
}


class StepClock(TrainerCallback):
    """The time inside optimizer steps. Trainer's own `train_runtime` also counts set-up, logging and saving."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._began = 0.0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self._began = _now()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds.append(_now() - self._began)


def train_and_measure(trainer: Trainer, tokens_per_step: int = 0) -> list[dict[str, float]]:
    """Each step's loss, with the running totals of seconds and of tokens. TRL counts its own, without padding."""
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    lines = [line for line in trainer.state.log_history if "loss" in line]
    return [
        {"loss": line["loss"], "seconds": seconds, "tokens": line.get("num_tokens", line["step"] * tokens_per_step)}
        for line, seconds in zip(lines, accumulate(clock.seconds), strict=True)
    ]


def write_whole_job(path: Path, tokens: int, seconds: float, output: object) -> None:
    """The result of a job that has no steps. Its `output` shows that both sides did the same."""
    path.write_text(json.dumps([{"tokens": 0, "seconds": 0}, {"tokens": tokens, "seconds": seconds, "output": output}]))


def _now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()  # queued kernels belong to the step that launched them
    return time.perf_counter()
