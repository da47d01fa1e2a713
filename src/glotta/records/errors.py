"""Errors about a source whose remedy depends on the command: a recipe has source keys, and `--data` has none."""

from glotta.errors import UserError


class SourceError(UserError):
    """A source that cannot be read as it is given. `key` is the source key that the remedy names, if any."""

    def __init__(self, problem: str, remedy: str, *, key: str | None = None) -> None:
        super().__init__(problem, remedy)
        self.key = key


class UnknownFormat(SourceError):
    """A file whose first rows match no record format."""
