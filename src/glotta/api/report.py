"""`glotta report`."""

import os
from collections.abc import Iterable
from pathlib import Path

from glotta.api.command.asking import answers_of
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.inference import Sampling
from glotta.records import ColumnNames, read_prompts, source_at
from glotta.reporting import SideBySide, models_to_ask, write_report


@command_scope()
def report(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    *,
    prompts: str | os.PathLike[str] | None = None,
    columns: ColumnNames = None,
    max_new_tokens: int = 128,
    device: str = "auto",
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> Path:
    """Write one HTML file about a run, finished or not, several side by side, or an adaptation. Return its path.

    By default that is report.html: in the run's folder, or for several runs in the working directory. With a file of
    `prompts`, each run's model answers those, and so does the base of a single one.
    """
    folders = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise UserError("There is no run to report on.", "Give one or more run folders.")
    if columns and prompts is None:
        raise UserError("--columns is for --prompts.", "Give that, or remove it.")
    answers = None
    if prompts is not None:
        sampling, asked, models = (
            Sampling(max_new_tokens),
            read_prompts(source_at(prompts, columns)),
            models_to_ask(folders),
        )
        from glotta.model import Trust

        found = answers_of(
            list(models.values()), asked, sampling, Trust(trust_remote_code, allow_pickle), device=device
        )
        answers = SideBySide.of(list(models), asked, found)
    return write_report(folders, None if output is None else Path(output).expanduser(), answers)
