"""Dashboards that get a copy of the metrics."""

from pathlib import Path
from typing import Protocol

from glotta.recipe import Recipe
from glotta.runs.metrics import Metrics


class Tracker(Protocol):
    def log(self, step: int, scalars: dict[str, float]) -> None: ...

    def close(self) -> None: ...


def open_trackers(recipe: Recipe, folder: Path, first_step: int) -> list[Tracker]:
    """`first_step` is the first that will be logged. What an interrupted attempt logged from there on is void."""
    return [TensorBoard(folder / "tensorboard", first_step)] if "tensorboard" in recipe.log.to else []


def scalars_of(metrics: Metrics) -> dict[str, float]:
    flat = {}
    for key, value in metrics.items():
        flat |= {f"{key}/{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return {key: value for key, value in flat.items() if key != "step" and value is not None}


class TensorBoard:
    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=first_step, flush_secs=30)

    def log(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()
