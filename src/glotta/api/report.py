"""`glotta report`."""

import os
from collections.abc import Iterable
from pathlib import Path

from glotta.errors import UserError
from glotta.runs.adaptation import AdaptationFolder

_FILE = "report.html"


def report(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], output: str | os.PathLike[str] | None = None
) -> Path:
    """Write one HTML file about a run, finished or not, several side by side, or an adaptation. Return its path.

    By default that is report.html: in the run's folder, or for several runs in the working directory.
    """
    folders = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise UserError("There is no run to report on.\nGive one or more run folders.")
    from glotta.reporting.page import write_adaptation_page, write_page
    from glotta.reporting.run import read_runs

    default = folders[0] / _FILE if len(folders) == 1 else Path(_FILE)
    path = (default if output is None else Path(output).expanduser()).absolute()
    if len(folders) == 1 and (adaptation := AdaptationFolder(folders[0])).exists():
        write_adaptation_page(adaptation, path)
    else:
        write_page(read_runs(folders), path)
    return path
