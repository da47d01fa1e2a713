"""What reading has to say. A job reads a source more than once, and should not repeat itself."""

import logging
from collections.abc import Iterable
from functools import cache

from glotta.console import log


@cache
def say_once(message: str, level: int = logging.INFO) -> None:
    log.log(level, message)


def warn_once(message: str) -> None:
    say_once(message, logging.WARNING)


def listed(names: Iterable[str], at_most: int = 60) -> str:
    names = list(names)
    shown, more = ", ".join(names[:at_most]), len(names) - at_most
    return f"{shown} and {more:,} more" if more > 0 else shown
