"""`glotta train`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from glotta.api.command.scope import command_scope
from glotta.recipe import RecipeLike, load_recipe
from glotta.runs import RunFolder, kept_step
from glotta.storage import real_path


@dataclass(frozen=True)
class TrainResult(os.PathLike[str]):
    """A finished run. It stands for its folder wherever a path or a MODEL is expected.

    The losses are those of the step that `model` is from: the last, or the best under `checkpoint.keep_best`.
    """

    folder: Path
    model: Path
    steps: int
    loss: float
    val_loss: float | None

    def __fspath__(self) -> str:
        return str(self.folder)


@command_scope()
def train(
    recipe: RecipeLike,
    overrides: Iterable[str] = (),
    *,
    devices: int | None = None,
    from_checkpoint: str | os.PathLike[str] | None = None,
    restart: bool = False,
) -> TrainResult:
    """Train what `recipe` describes, or resume it if its output holds an unfinished run.

    `recipe` is a file, a mapping or a `Recipe`, and each override is `key.path=value`. `from_checkpoint` continues that
    checkpoint in a new output. `restart` moves an existing run aside. `devices` is how many processes to start: by
    default, one for each GPU.
    """
    loaded = load_recipe(recipe, overrides)
    folder = RunFolder(Path(loaded.output))
    # A run's own recipe.yaml is written anew wherever the old one goes.
    if isinstance(recipe, str | os.PathLike) and real_path(recipe) != real_path(folder.path / "recipe.yaml"):
        folder.require_inputs_safe([("The recipe", Path(recipe))], restart=restart)
    from glotta.training import RunRequest, train_run

    checkpoint = Path(from_checkpoint).absolute() if from_checkpoint else None
    run = train_run(RunRequest(loaded, checkpoint, restart), devices)
    history = run.metrics.read()
    steps = history[-1]["step"] if history else 0
    until = kept_step(run) or steps
    kept = {key: value for metrics in history if metrics["step"] <= until for key, value in metrics.items()}
    return TrainResult(run.path, run.model, steps, kept.get("loss", float("nan")), kept.get("val_loss"))
