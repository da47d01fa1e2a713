"""The command line: arguments and printing, around the functions of `glotta.api`."""

import sys

from glotta.cli.commands import app
from glotta.console import stderr
from glotta.errors import GlottaError


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="glotta")
    except GlottaError as error:
        stderr.print(str(error), style="red")
        sys.exit(error.exit_status)
