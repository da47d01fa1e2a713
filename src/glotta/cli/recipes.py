"""The commands that print a recipe: `glotta init` and `glotta import`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from glotta.api.import_rulm import import_rulm
from glotta.api.init import init
from glotta.console import for_stdout

import_app = typer.Typer(no_args_is_help=True, help="Print the recipe for another trainer's config.")


def init_command(
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, folder, glob or hf://datasets/OWNER/NAME.", show_default=False)
    ],
    base: Annotated[str | None, Option(metavar="MODEL", help="The model to start from. Default: a small one.")] = None,
    columns: Annotated[
        str | None,
        Option(metavar="KEY=COLUMN,...", help="The columns to use, such as text=body."),
    ] = None,
) -> None:
    """Look at some data, and print a recipe for it."""
    print(for_stdout(init(data, base, columns=columns)), end="")


@import_app.command("rulm")
def _rulm(
    config: Annotated[Path, Argument(metavar="CONFIG", help="One of rulm's JSON configs.", show_default=False)],
    train: Annotated[str, Option(metavar="FILE", help="The training data.")],
    val: Annotated[str, Option(metavar="FILE", help="The validation data.")],
) -> None:
    """Print the recipe that trains as a rulm (Saiga) config does."""
    print(for_stdout(import_rulm(config, train=train, val=val)), end="")
