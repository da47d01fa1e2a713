"""`glotta report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glotta.api.report import report
from glotta.console import for_stdout


def report_command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, finished or not.", show_default=False)],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Default: report.html in the run, or for several runs here.")
    ] = None,
) -> None:
    """Write one HTML file about a run, or compare several."""
    print(for_stdout(str(report(runs, output))))
