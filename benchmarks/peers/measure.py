"""Measures any `transformers.Trainer`, TRL's included, the way glotta measures itself."""

import time
from statistics import mean
from typing import Any

import torch
from transformers import Trainer, TrainerCallback


class StepClock(TrainerCallback):
    """Sums the time inside optimizer steps. Trainer's own `train_runtime` also counts set-up, logging and saving."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._began = 0.0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self._began = _now()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds += _now() - self._began


def train_and_measure(trainer: Trainer) -> dict[str, float]:
    """Returns the real tokens, the seconds and the mean loss of the steps."""
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.args.logging_steps = 1
    trainer.train()
    steps = [line for line in trainer.state.log_history if "loss" in line]
    return {
        "tokens": int(steps[-1]["num_tokens"]),  # a running total that leaves out padding
        "seconds": clock.seconds,
        "loss": mean(line["loss"] for line in steps),
    }


def _now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()  # queued kernels belong to the step that launched them
    return time.perf_counter()
