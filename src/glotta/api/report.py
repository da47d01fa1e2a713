"""`glotta report`."""

import os
from collections.abc import Iterable
from pathlib import Path

from glotta.errors import UserError
from glotta.reporting import write_report


def report(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], output: str | os.PathLike[str] | None = None
) -> Path:
    """Write one HTML file about a run, finished or not, several side by side, or an adaptation. Return its path.

    By default that is report.html: in the run's folder, or for several runs in the working directory.
    """
    folders = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise UserError("There is no run to report on.", "Give one or more run folders.")
    return write_report(folders, None if output is None else Path(output).expanduser())
