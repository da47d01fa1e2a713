"""Dashboards that get a copy of the metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from glotta.console import log
from glotta.recipe import Log
from glotta.runs import Identity, Metrics
from glotta.training.progress.weights_and_biases import WeightsAndBiases, wandb_session


class Tracker(Protocol):
    def log(self, step: int, scalars: dict[str, float]) -> None: ...

    def close(self) -> None: ...


def check_trackers(settings: Log) -> None:
    """Check the trackers' settings, so that a missing API key is reported before the data is tokenized."""
    if "wandb" in settings.to:
        with wandb_session(settings):
            pass
    elif settings.project or settings.env_file:
        log.info("log.project and log.env_file are not used, since log.to does not have wandb.")


def open_trackers(identity: Identity, folder: Path, first_step: int) -> Iterator[Tracker]:
    """Open the trackers that the recipe names. What an interrupted attempt logged from `first_step` on is void."""
    if "tensorboard" in identity.recipe.log.to:
        yield TensorBoard(folder / "tensorboard", first_step)
    if "wandb" in identity.recipe.log.to:
        yield WeightsAndBiases(folder, identity)


def scalars_of(metrics: Metrics) -> dict[str, float]:
    """The metrics as flat scalars, with nested ones named "key/name"."""
    flat: Metrics = {}
    for key, value in metrics.items():
        flat |= {f"{key}/{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return {key: value for key, value in flat.items() if key != "step" and isinstance(value, int | float)}


class TensorBoard:
    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=first_step, flush_secs=30)

    def log(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()
