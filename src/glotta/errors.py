"""The failures that glotta explains in one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class GlottaError(Exception):
    """A failure that needs no traceback. `problem` says where and what, and `remedy` what to do."""

    exit_status = 1
    is_reported = False  # by another process of the same run

    def __init__(self, problem: str = "", remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}" if remedy else problem)
        self.problem, self.remedy = problem, remedy

    def __reduce__(self) -> tuple[Any, ...]:
        """Errors travel between processes, and a subclass's constructor may take other arguments than `args`."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class UserError(GlottaError):
    """The user's mistake."""

    exit_status = 2


class NeedsRestart(UserError):
    """A run cannot go on as asked. In `remedy`, "{restart}" stands for the way to begin it again."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy.format(restart="pass --restart"))
        self._remedy_template = remedy

    def remedy_with(self, restart: str) -> str:
        return self._remedy_template.format(restart=restart)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote in a message of our own."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
