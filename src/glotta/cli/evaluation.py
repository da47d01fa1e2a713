"""The `glotta eval` command."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from glotta.api.evaluate import evaluate
from glotta.cli.inference import AllowChangedBase, AllowPickle, Columns, Device, Quantize, TrustRemoteCode
from glotta.cli.printing import stdout
from glotta.cli.tokenizer import SkipBadRecords
from glotta.evaluation import Evaluation

_SCORES = {
    "step": ("Step", ","),
    "loss": ("Loss", ".4f"),
    "perplexity": ("Perplexity", ",.2f"),
    "bits_per_byte": ("Bits per byte", ".4f"),
    "accuracy": ("Accuracy", ".2%"),
    "examples": ("Examples", ","),
    "tokens": ("Tokens", ","),
}
_CAVEATS = {"lost_bytes": "Lost bytes", "truncated": "Over the context", "dropped": "Dropped"}


class Task(StrEnum):
    loss = "loss"
    last_word = "last-word"


def eval_command(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Hub ids, or model, adapter, run or checkpoint folders.")
    ],
    data: Annotated[str | None, Option(metavar="FILE", help="Text, conversations or sentences to score on.")] = None,
    columns: Columns = None,
    task: Annotated[Task, Option(help="What to measure on the data.")] = Task.loss,
    harness: Annotated[str, Option(metavar="TASK[,TASK]", help="Benchmarks to run with lm-eval.")] = "",
    include_path: Annotated[Path | None, Option(metavar="DIR", help="A folder of your own lm-eval tasks.")] = None,
    limit: Annotated[int | None, Option(metavar="N", max=10**15, help="Score only the first records.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")] = False,
    skip_bad_records: SkipBadRecords = False,
    device: Device = "auto",
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Score a model, or several side by side."""
    with redirect_stdout(sys.stderr):
        results = evaluate(
            models,
            data,
            columns=columns,
            task=task.value,
            harness=harness,
            include_path=include_path,
            limit=limit,
            skip_bad_records=skip_bad_records,
            device=device,
            quantize=quantize,
            trust_remote_code=trust_remote_code,
            allow_pickle=allow_pickle,
            allow_changed_base=allow_changed_base,
        )
    if as_json:
        objects = [result.to_json() for result in results]
        print(json.dumps(objects if len(objects) > 1 else objects[0]))
    else:
        _print_table(results)


def _print_table(results: list[Evaluation]) -> None:
    """Print the scores with a column for each model, since a benchmark may have dozens of scores."""
    columns = [_cells(result) for result in results]
    table = Table("", box=None, pad_edge=False)
    for result in results:
        table.add_column(result.model, justify="right", overflow="fold")
    needless = {title for key, title in _CAVEATS.items() if not any(getattr(result, key) for result in results)}
    for title in dict.fromkeys(title for column in columns for title in column if title not in needless):
        table.add_row(title, *(column.get(title, "") for column in columns))
    stdout.print(table)
    if len({result.tokens for result in results}) > 1:
        stdout.print("The models count tokens differently, so compare bits per byte, not loss.", soft_wrap=True)


def _cells(result: Evaluation) -> dict[str, str]:
    rows = _SCORES | {key: (title, ",") for key, title in _CAVEATS.items()}
    cells = {title: format(v, spec) for key, (title, spec) in rows.items() if (v := getattr(result, key)) is not None}
    for task, metrics in (result.harness or {}).items():
        cells |= {f"{task} {metric}": f"{value:,.4f}" for metric, value in metrics.items()}
    return cells
