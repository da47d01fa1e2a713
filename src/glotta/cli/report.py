"""`glotta report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glotta.api.report import report
from glotta.cli.inference import AllowPickle, Columns, Device, MaxNewTokens, TrustRemoteCode
from glotta.console import for_stdout


def report_command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, finished or not.", show_default=False)],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Default: report.html in the run, or for several runs here.")
    ] = None,
    prompts: Annotated[
        str | None, Option(metavar="FILE", help="Your own prompts, which the models are loaded to answer.")
    ] = None,
    columns: Columns = None,
    max_new_tokens: MaxNewTokens = 128,
    device: Device = "auto",
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
) -> None:
    """Write one HTML file about a run, or compare several."""
    page = report(
        runs,
        output,
        prompts=prompts,
        columns=columns,
        max_new_tokens=max_new_tokens,
        device=device,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    )
    print(for_stdout(str(page)))
