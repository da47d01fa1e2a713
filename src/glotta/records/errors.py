"""Errors about a source whose remedy depends on the command: a recipe has source keys, and `--data` has flags."""

import shlex
from collections.abc import Mapping, Sequence

from glotta.errors import UserError


class SourceError(UserError):
    """A source that cannot be read as it is given. `key` is the source key that the remedy names, if any."""

    def __init__(self, problem: str, remedy: str, *, key: str | None = None) -> None:
        super().__init__(problem, remedy)
        self.key = key


class UnknownFormat(SourceError):
    """A file whose first rows match no record format. `suggestions` are values of `columns` that might do."""

    def __init__(self, problem: str, remedy: str, *, suggestions: Sequence[Mapping[str, str]] = ()) -> None:
        super().__init__(problem, remedy, key="columns" if suggestions else None)
        self.suggestions = suggestions

    @property
    def remedy_by_flag(self) -> str:
        """The remedy for a command that takes --columns."""
        flags = (shlex.quote(",".join(map("=".join, columns.items()))) for columns in self.suggestions)
        example = " or ".join(f"--columns {flag}" for flag in flags)
        return f"Say which keys to use, such as {example}." if example else self.remedy
