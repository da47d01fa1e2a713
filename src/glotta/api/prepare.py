"""`glotta prepare`."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from glotta.api.command.scope import command_scope
from glotta.console import counted, log
from glotta.corpus import CorpusSummary, Request, Step, steps_named
from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.language import Language, Wanted
from glotta.recipe import Source
from glotta.records import ColumnNames, Files, Texts, local_files, parse_columns, sources_at
from glotta.reporting import write_corpus_report
from glotta.runs import CorpusFolder
from glotta.storage import exiting_on_signals, explaining_full_disk

_FAILURES_LOGGED = 10


@dataclass(frozen=True)
class PrepareResult(os.PathLike[str]):
    """A prepared corpus. It stands for its folder wherever a source is expected."""

    folder: Path
    summary: CorpusSummary

    def __fspath__(self) -> str:
        return str(self.folder)


@command_scope()
def prepare(
    files: Files,
    *,
    output: str | os.PathLike[str],
    language: str | None = None,
    language_sample: Files | None = None,
    exclude: Files | None = None,
    keep: str | Iterable[str] = (),
    columns: ColumnNames = None,
    encoding: str | None = None,
    workers: int | None = None,
    executor: str = "local",
    restart: bool = False,
) -> PrepareResult:
    """Make a clean corpus of the documents in `files`, or resume if `output` holds that corpus unfinished.

    Other languages are removed only if `language` or a `language_sample` is given. Text that overlaps the files of
    `exclude` is removed too. `keep` names steps to turn off. `encoding` is that of files that are not Unicode.
    `executor` is local or slurm, and `workers` is how many tasks run at once. Neither changes the result.
    """
    require_extra("prepare", "glotta prepare")
    _require_executor(executor := executor.lower(), workers)
    folder = CorpusFolder(Path(output).expanduser().absolute())
    sample = (
        None if language_sample is None else Texts.of(language_sample, skip_bad_records=False, name="--language-sample")
    )
    named = None if language is None else Language.of(language)
    request = Request(
        kept_steps=steps_named(keep),
        columns=parse_columns(columns),
        encoding=_codec(encoding),
        inputs=Request.inputs_at(sources_at(files), folder.path),
        excluded=Request.inputs_at(sources_at(exclude, "--exclude"), folder.path) if exclude else [],
        wanted=Wanted.of(named, sample) if named or sample else None,
    )
    folder.require_ours_or_empty()
    with folder.locked(), exiting_on_signals(), explaining_full_disk(folder.path, "Free space, and run it again."):
        samples = [file for source in (sample.sources if sample else []) for file in local_files(source)]
        folder.require_inputs_safe([("--language-sample", file) for file in samples], restart=restart)
        if restart and folder.exists():
            log.info("The old corpus is now %s.", folder.move_aside())
        if folder.exists():
            folder.require_same_request(request.identity(is_finished=folder.is_finished()))
            log.info("%s is already prepared." if folder.is_finished() else "Going on with %s.", folder.path)
        if not folder.is_finished():
            from glotta.corpus.pipeline import Preparation

            summary = Preparation(request, folder).carry_out(executor, workers)
            write_corpus_report(folder, summary)
            folder.finish(summary.model_dump(mode="json"))
        shutil.rmtree(folder.work, ignore_errors=True)
    summary = CorpusSummary.of(folder)
    _list_failures(summary, folder)
    _require_survivors(summary, folder)
    return PrepareResult(folder.path, summary)


def _require_executor(executor: str, workers: int | None) -> None:
    if executor not in ("local", "slurm"):
        raise UserError(f'--executor is "{executor}".', "Give local or slurm.")
    if executor == "slurm" and not shutil.which("sbatch"):
        raise UserError("--executor slurm needs sbatch, which is not here.", "Run it on the cluster's login node.")
    if workers is not None and not 1 <= workers <= 10_000:
        raise UserError(f"--workers is {workers}.", "Give a number from 1 to 10,000.")


def _codec(name: str | None) -> str | None:
    try:
        return Source(path=".", encoding=name).encoding
    except ValueError:
        raise UserError(f'--encoding is "{name}".', "Use a name such as cp1251, cp1252 or gb18030.") from None


def _list_failures(summary: CorpusSummary, folder: CorpusFolder) -> None:
    failures = summary.step(Step.UNREADABLE)
    for failure in sorted(failures.samples, key=lambda each: each.id)[:_FAILURES_LOGGED]:
        log.warning("%s: %s.", failure.id, failure.reason.rstrip("."))
    if (more := failures.removed - _FAILURES_LOGGED) > 0:
        log.warning(
            "%s could not be read. All are in %s.", counted(more, "more document"), folder.removed / failures.name
        )


def _require_survivors(summary: CorpusSummary, folder: CorpusFolder) -> None:
    if summary.kept.documents:
        return
    takers = [step for step in summary.steps if step.removed]
    shares = ", ".join(f"{step.name} took {step.removed:,}" for step in takers)
    last = takers[-1]
    example = f"For example, {last.samples[0].id}: {last.samples[0].reason.rstrip('.')}."
    switch = f" If that step is wrong, add --keep {last.name} --restart." if last.name.is_optional else ""
    raise UserError(f"No document is left: {shares}. {example}", f"See {folder.path / 'report.html'}.{switch}")
