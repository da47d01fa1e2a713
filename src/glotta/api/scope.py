"""Caches that last for one API call, and must not leak into the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from glotta.console import saying_each_once
from glotta.runs import remembering_answers


@contextmanager
def command_scope() -> Iterator[None]:
    """Scope one command, so that the hub is asked once about each model and each data notice is logged once."""
    with remembering_answers(), saying_each_once():
        yield
