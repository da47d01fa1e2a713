"""The `glotta tokenizer` commands."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from glotta.api.tokenizer import extend_tokenizer, tokenizer_stats, train_tokenizer
from glotta.cli.inference import Device

tokenizer_app = typer.Typer(no_args_is_help=True, help="Train a tokenizer, extend a model's, or measure one.")

Files = Annotated[
    list[str],
    Argument(metavar="FILES", help="Files, folders, globs or hf://datasets/OWNER/NAME.", show_default=False),
]
SkipBadRecords = Annotated[bool, Option("--skip-bad-records", help="Count records that cannot be used, and go on.")]


class Kind(StrEnum):
    bpe = "bpe"
    wordpiece = "wordpiece"


@tokenizer_app.command("train")
def _train(
    files: Files,
    vocab_size: Annotated[int, Option(metavar="N", help="How many tokens, special ones included.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    kind: Annotated[Kind, Option(help="bpe for a model that generates, wordpiece for a masked one.")] = Kind.bpe,
    skip_bad_records: SkipBadRecords = False,
) -> None:
    """Learn a new tokenizer from text or conversations."""
    train_tokenizer(files, vocab_size=vocab_size, kind=kind.value, output=output, skip_bad_records=skip_bad_records)


@tokenizer_app.command("extend")
def _extend(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter or run folder.")],
    files: Files,
    new_tokens: Annotated[int, Option(metavar="N", help="How many tokens to add.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    calibrate: Annotated[bool, Option(help="Run the model briefly, to fit how often it writes each new token.")] = True,
    device: Device = "auto",
    skip_bad_records: SkipBadRecords = False,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Load pickled weights.")] = False,
) -> None:
    """Write a model with more tokens, by continuing its own BPE on your text."""
    extend_tokenizer(
        model,
        files,
        new_tokens=new_tokens,
        output=output,
        calibrate=calibrate,
        device=device,
        skip_bad_records=skip_bad_records,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    )


@tokenizer_app.command("stats")
def _stats(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a tokenizer, model, adapter or run folder.")],
    files: Files,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")] = False,
    skip_bad_records: SkipBadRecords = False,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the tokenizer's own code.")] = False,
) -> None:
    """Show how many tokens a tokenizer spends on your text."""
    with redirect_stdout(sys.stderr):
        stats = tokenizer_stats(model, files, skip_bad_records=skip_bad_records, trust_remote_code=trust_remote_code)
    if as_json:
        print(json.dumps(stats.to_json()))
        return
    rows = {
        "Bytes": f"{stats.bytes:,}",
        "Words": f"{stats.words:,}",
        "Tokens": f"{stats.tokens:,}",
        "Tokens per word": f"{stats.tokens_per_word:,.2f}",
        "Bytes per token": f"{stats.bytes_per_token:,.2f}",
    }
    width = max(map(len, rows.values()))
    for name, value in rows.items():
        print(f"{name:<17}{value:>{width}}")
