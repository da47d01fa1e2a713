"""Dashboards that get a copy of the metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from glotta.runs import Identity, Metrics
from glotta.training.progress.weights_and_biases import WeightsAndBiases


class Tracker(Protocol):
    def log(self, step: int, scalars: dict[str, float]) -> None: ...

    def close(self) -> None: ...


def open_trackers(identity: Identity, folder: Path, first_step: int) -> Iterator[Tracker]:
    """`first_step` is the first that will be logged. What an interrupted attempt logged from there on is void."""
    if "tensorboard" in identity.recipe.log.to:
        yield TensorBoard(folder / "tensorboard", first_step)
    if "wandb" in identity.recipe.log.to:
        yield WeightsAndBiases(folder, identity)


def scalars_of(metrics: Metrics) -> dict[str, float]:
    flat: Metrics = {}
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
