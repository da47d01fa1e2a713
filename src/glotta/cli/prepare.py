"""The `glotta prepare` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glotta.api.prepare import prepare
from glotta.cli.adapt import LanguageSample
from glotta.console import counted, for_stdout
from glotta.corpus import CorpusSummary, Step

_STEPS = ", ".join(step for step in Step if step.is_optional)


def prepare_command(
    files: Annotated[list[str], Argument(metavar="FILES", help="Documents of any kind: files, folders or globs.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of the corpus to resume.")],
    language: Annotated[str | None, Option(metavar="CODE", help="Remove all other languages.")] = None,
    language_sample: LanguageSample = None,
    exclude: Annotated[list[str] | None, Option(metavar="FILES", help="Evaluation sets to keep out.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="STEP", help=f"Turn a step off: {_STEPS}.")] = None,
    columns: Annotated[str | None, Option(metavar="KEY=COLUMN,...", help="Where a record's text is.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="That of files that are not Unicode.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Tasks at once. Default: one for each core.")] = None,
    executor: Annotated[str, Option(metavar="local|slurm", help="Where the tasks run.")] = "local",
    restart: Annotated[bool, Option("--restart", help="Move the old corpus aside and begin again.")] = False,
) -> None:
    """Turn raw documents into a clean corpus. Run the same command again, and it resumes."""
    result = prepare(
        files,
        output=output,
        language=language,
        language_sample=language_sample,
        exclude=exclude,
        keep=keep or (),
        columns=columns,
        encoding=encoding,
        workers=workers,
        executor=executor,
        restart=restart,
    )
    _print_funnel(result.summary)
    print(for_stdout(f"\nThe corpus is {result.folder}. Its report.html shows what each step took."))


def _print_funnel(summary: CorpusSummary) -> None:
    print(f"{'':<18}{'documents':>11}{'characters':>16}")
    print(f"{'read':<18}{summary.read.documents:>11,}{summary.read.characters:>16,}")
    for step in (step for step in summary.steps if step.removed or step.cut or step.changed):
        touched = (
            f"{verb} {counted(n, 'document')}" for verb, n in (("cut", step.cut), ("changed", step.changed)) if n
        )
        print(f"  {step.name:<16}{-step.removed:>11,}{-step.characters:>16,}  {', '.join(touched)}".rstrip())
    print(f"{'kept':<18}{summary.kept.documents:>11,}{summary.kept.characters:>16,}")
