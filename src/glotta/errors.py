"""The failures that glotta explains in one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class GlottaError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1
    is_reported = False  # by another process of the same run


class UserError(GlottaError):
    """The user's mistake. The message says where, what, and what to do."""

    exit_status = 2


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote in a message of our own."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
