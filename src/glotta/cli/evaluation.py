"""The `glotta eval` and `glotta compare` commands."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, Option
from typer.core import TyperCommand

from glotta.api.compare import compare
from glotta.api.evaluate import Task as TaskName
from glotta.api.evaluate import evaluate
from glotta.cli.inference import (
    AllowChangedBase,
    AllowPickle,
    Columns,
    Device,
    MaxNewTokens,
    Quantize,
    RepetitionPenalty,
    System,
    Temperature,
    TrustRemoteCode,
)
from glotta.cli.score_table import print_scores
from glotta.cli.tokenizer import SkipBadRecords
from glotta.console import for_stdout
from glotta.evaluation import EVERY_SUITE

Limit = Annotated[int | None, Option(metavar="N", max=10**15, help="Take only the first records.")]


Task = StrEnum("Task", {name: name for name in get_args(TaskName)})  # type: ignore[misc]


class EvalCommand(TyperCommand):
    """Lets --harness stand without a value, for every suite."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], "--"]
        bare = (
            (each, each == "--harness" and after.startswith("--")) for each, after in zip(args, following, strict=False)
        )
        return super().parse_args(ctx, [f"--harness={EVERY_SUITE}" if is_bare else each for each, is_bare in bare])


def eval_command(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Hub ids, or model, adapter, run or checkpoint folders.")
    ],
    data: Annotated[str | None, Option(metavar="FILE", help="Text, conversations or a test set to score on.")] = None,
    columns: Columns = None,
    task: Annotated[Task, Option(help="What to measure on the data.", case_sensitive=False)] = Task["loss"],
    by: Annotated[str | None, Option(metavar="COLUMN", help="Break the scores down by this column.")] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="The wanted language. Without --data, runs lm-eval's tasks for it.")
    ] = None,
    source_language: Annotated[str | None, Option(metavar="CODE", help="What translate translates from.")] = None,
    language_sample: Annotated[
        str | None, Option(metavar="FILE", help="A few pages in the wanted language, if the identifier lacks it.")
    ] = None,
    reference: Annotated[str | None, Option(metavar="FILE", help="The translation of each line of --data.")] = None,
    max_new_tokens: Annotated[int | None, Option(metavar="N", help="The longest answer or translation.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="A new .jsonl, .csv or .xlsx, for the result of each record.")
    ] = None,
    harness: Annotated[str, Option(metavar="TASK[,TASK]", help="Benchmarks or suites to run with lm-eval.")] = "",
    chat_template: Annotated[
        bool, Option("--chat-template", help="Give lm-eval's prompts through the model's chat template.")
    ] = False,
    include_path: Annotated[Path | None, Option(metavar="DIR", help="A folder of your own lm-eval tasks.")] = None,
    limit: Limit = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")] = False,
    skip_bad_records: SkipBadRecords = False,
    device: Device = "auto",
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Score a model, or compare several with the first."""
    with redirect_stdout(sys.stderr):
        results = evaluate(
            models,
            data,
            columns=columns,
            task=cast("TaskName", task.value),
            by=by,
            language=language,
            source_language=source_language,
            language_sample=language_sample,
            reference=reference,
            max_new_tokens=max_new_tokens,
            output=output,
            harness=harness,
            chat_template=chat_template,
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
        print_scores(results)


def compare_command(
    first: Annotated[str, Argument(metavar="A", help="A hub id, or a model, adapter, run or checkpoint folder.")],
    second: Annotated[str, Argument(metavar="B", help="Another.")],
    data: Annotated[str, Option(metavar="PROMPTS", help="A file of prompts, as for generate.")],
    output: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    columns: Columns = None,
    limit: Limit = None,
    system: System = None,
    max_new_tokens: MaxNewTokens = 256,
    temperature: Temperature = 0.0,
    repetition_penalty: RepetitionPenalty = 1.0,
    seed: Annotated[int, Option(help="For the order on the page, and for sampling.")] = 0,
    skip_bad_records: SkipBadRecords = False,
    device: Device = "auto",
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Write a page on which a speaker judges two models' answers blind."""
    page = compare(
        first,
        second,
        data,
        output=output,
        columns=columns,
        limit=limit,
        system=system,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        repetition_penalty=repetition_penalty,
        seed=seed,
        skip_bad_records=skip_bad_records,
        device=device,
        quantize=quantize,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
        allow_changed_base=allow_changed_base,
    )
    print(for_stdout(str(page)))
