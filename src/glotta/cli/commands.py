"""The commands and their arguments."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from glotta.api.check import check
from glotta.api.train import train
from glotta.cli.adapt import CommandWithFiles, Devices, adapt_command
from glotta.cli.evaluation import EvalCommand, compare_command, eval_command
from glotta.cli.export import export_command
from glotta.cli.inference import chat_command, generate_command
from glotta.cli.prepare import prepare_command
from glotta.cli.printing import print_preview
from glotta.cli.recipes import import_app, init_command
from glotta.cli.report import report_command
from glotta.cli.tokenizer import tokenizer_app
from glotta.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("prepare", cls=CommandWithFiles)(prepare_command)
app.command("adapt", cls=CommandWithFiles)(adapt_command)
app.command("init")(init_command)
app.command("eval", cls=EvalCommand)(eval_command)
app.command("compare")(compare_command)
app.command("chat")(chat_command)
app.command("generate")(generate_command)
app.command("export", cls=CommandWithFiles)(export_command)
app.command("report")(report_command)
app.add_typer(tokenizer_app, name="tokenizer")
app.add_typer(import_app, name="import")

RecipeFile = Annotated[Path, Argument(metavar="RECIPE", help="A YAML or JSON recipe.", show_default=False)]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY.PATH=VALUE]...", help="Changes to the recipe.")]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda|mps", help="The same as train.device=...")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"glotta {__version__}")
        raise typer.Exit


@app.callback()
def _glotta(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Teach a language model your language."""


@app.command("train")
def _train(
    recipe: RecipeFile,
    overrides: Overrides = None,
    device: Device = None,
    devices: Devices = None,
    from_checkpoint: Annotated[
        Path | None, Option("--from", metavar="CHECKPOINT", help="Continue this checkpoint in a new output.")
    ] = None,
    restart: Annotated[bool, Option("--restart", help="Move the old run aside and begin again.")] = False,
) -> None:
    """Train a model. Run the same command again, and it resumes."""
    train(recipe, _on_device(overrides, device), devices=devices, from_checkpoint=from_checkpoint, restart=restart)


@app.command("check")
def _check(
    recipe: RecipeFile,
    overrides: Overrides = None,
    device: Device = None,
    show: Annotated[int, Option(metavar="N", max=10**9, help="How many examples to show.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Show what a recipe would train on and what it would lose, without training."""
    with redirect_stdout(sys.stderr):
        preview = check(recipe, _on_device(overrides, device), show=show)
    if as_json:
        print(json.dumps(preview.to_json()))
    else:
        print_preview(preview)


def _on_device(overrides: list[str] | None, device: str | None) -> list[str]:
    return (overrides or []) + ([f"train.device={device}"] if device else [])
