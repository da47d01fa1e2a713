"""The `glotta adapt` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from glotta.api.adapt import adapt
from glotta.cli.inference import Device
from glotta.console import for_stdout
from glotta.errors import UserError

Devices = Annotated[int | None, Option(metavar="N", max=1024, help="Processes to start. Default: one for each GPU.")]
LanguageSample = Annotated[str | None, Option(metavar="FILE", help="A few pages in it, if the identifier lacks it.")]

_FILE_FLAGS = ("--text", "--replay", "--chat", "--eval", "--calibration", "--exclude")


class CommandWithFiles(TyperCommand):
    """Lets several files follow one flag, as a shell's `--text *.txt` gives them, once MODEL has come first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for argument in args:
            is_further_file = len(spelled) > 2 and spelled[-2] in _FILE_FLAGS and not argument.startswith("-")
            spelled += [spelled[-2], argument] if is_further_file and not args[0].startswith("-") else [argument]
        return super().parse_args(ctx, spelled)


def adapt_command(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter or run folder.")],
    text: Annotated[list[str], Option(metavar="FILES", help="Text in the new language: files, folders or globs.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of the adaptation to resume.")],
    replay: Annotated[
        list[str] | None, Option(metavar="FILES", help="Text or chats to stay as it was on. Default: its own.")
    ] = None,
    no_replay: Annotated[bool, Option("--no-replay", help="Do nothing against forgetting.")] = False,
    chat: Annotated[list[str] | None, Option(metavar="FILES", help="Conversations to tune on last.")] = None,
    tokens: Annotated[float | None, Option(metavar="N", help="The budget of all training. Default: one pass.")] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="The same, as training time on this machine.")] = None,
    new_tokens: Annotated[int | None, Option(metavar="N", help="Tokens to add. Default: those that pay.")] = None,
    tests: Annotated[
        list[str] | None, Option("--eval", metavar="TASK=FILE", help="A task of eval, to score before and after.")
    ] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="The one to measure. Default: the text's main one.")
    ] = None,
    language_sample: LanguageSample = None,
    quantize: Annotated[str | None, Option(metavar="nf4|int8|none", help="Default: nf4 if nothing else fits.")] = None,
    device: Device = "auto",
    devices: Devices = None,
    restart: Annotated[bool, Option("--restart", help="Move the old adaptation aside and begin again.")] = False,
    skip_bad_records: Annotated[bool, Option("--skip-bad-records", help="Count unusable records, and go on.")] = False,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Load pickled weights.")] = False,
) -> None:
    """Teach a model a new language: tokens, pretraining, chat. Run the same command again, and it resumes."""
    if tokens is not None and not tokens.is_integer():  # it is a float so that 2e9 is read
        raise UserError(f"--tokens is {tokens:g}.", "Give a whole number.")
    summary = adapt(
        model,
        text=text,
        output=output,
        replay=replay or None,
        chat=chat or None,
        tokens=None if tokens is None else int(tokens),
        minutes=minutes,
        new_tokens=new_tokens,
        eval=tests or (),
        language=language,
        language_sample=language_sample,
        no_replay=no_replay,
        quantize=quantize,
        device=device,
        devices=devices,
        restart=restart,
        skip_bad_records=skip_bad_records,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    ).summary
    changes = summary.changes()
    width = max(len(change.title) for change in changes)
    print(f"{'':<{width}}  {'before':>7}  {'after':>7}")
    for change in changes:
        print(for_stdout(f"{change.title:<{width}}  {change.before:>7}  {change.after:>7}  {change.verdict}"))
    for caveat in summary.caveats:
        print(f"\n{for_stdout(caveat)}")
