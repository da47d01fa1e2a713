"""The command line: arguments and printing, around the functions of `glotta.api`."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from glotta.api.command.scope import command_scope
from glotta.cli.commands import app
from glotta.console import stderr
from glotta.errors import GlottaError

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would take a legacy code page
    with running_command():
        app(arguments, prog_name="glotta")


@contextmanager
def running_command() -> Iterator[None]:
    """Ends the process with a message and an exit status, and no traceback, if glotta's own error reaches it."""
    try:
        with command_scope():
            yield
    except GlottaError as error:
        if not error.is_reported:
            stderr.print(str(error), style="red")
        sys.exit(error.exit_status)
