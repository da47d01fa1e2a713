"""The commands and their arguments."""

import json
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from glotta.api.check import check
from glotta.api.generate import generate
from glotta.api.train import train
from glotta.cli.export import export_command
from glotta.cli.printing import print_preview
from glotta.cli.recipes import import_app, init_command
from glotta.cli.tokenizer import tokenizer_app

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("init")(init_command)
app.command("export")(export_command)
app.add_typer(tokenizer_app, name="tokenizer")
app.add_typer(import_app, name="import")

RecipeFile = Annotated[Path, Argument(metavar="RECIPE", help="A YAML or JSON recipe.", show_default=False)]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY.PATH=VALUE]...", help="Changes to the recipe.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter or run folder.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"glotta {version('glotta')}")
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
    devices: Annotated[int | None, Option(metavar="N", help="Processes to start. Default: one for each GPU.")] = None,
    from_checkpoint: Annotated[
        Path | None, Option("--from", metavar="CHECKPOINT", help="Continue this checkpoint in a new output.")
    ] = None,
    restart: Annotated[bool, Option("--restart", help="Move the old run aside and begin again.")] = False,
) -> None:
    """Train a model. Run the same command again, and it resumes."""
    train(recipe, overrides or (), devices=devices, from_checkpoint=from_checkpoint, restart=restart)


@app.command("check")
def _check(
    recipe: RecipeFile,
    overrides: Overrides = None,
    show: Annotated[int, Option(metavar="N", help="How many examples to show.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Show what a recipe would train on and what it would lose, without training."""
    with redirect_stdout(sys.stderr):
        preview = check(recipe, overrides or (), show=show)
    if as_json:
        print(json.dumps(preview.to_json()))
    else:
        print_preview(preview)


@app.command("generate")
def _generate(
    model: ModelName,
    prompt: Annotated[str, Option(help="What to ask.")],
    input: Annotated[str | None, Option(help="What the prompt is about, as in an Alpaca record.")] = None,
    system: Annotated[str | None, Option(help="A system prompt.")] = None,
    answer_start: Annotated[str, Option(help="How the answer begins, such as a speaker's label.")] = "",
    raw: Annotated[bool, Option("--raw", help="Continue the text, without the chat template.")] = False,
    max_new_tokens: Annotated[int, Option(help="The longest answer.")] = 256,
    temperature: Annotated[float, Option(help="0 takes the likeliest token.")] = 0.0,
    top_p: Annotated[float, Option(help="Sample among the tokens that hold this much probability.")] = 1.0,
    seed: Annotated[int, Option(help="For sampling.")] = 0,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Load pickled weights.")] = False,
) -> None:
    """Print a model's answer to a prompt."""
    answer = generate(
        model,
        prompt,
        input=input,
        system=system,
        answer_start=answer_start,
        raw=raw,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    )
    print(answer)
