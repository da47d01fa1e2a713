"""Caches and temporary files that last for one API call, and must not leak into the next."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from glotta.console import saying_each_once
from glotta.runs import remembering_answers

T = TypeVar("T")

_held: ContextVar[ExitStack] = ContextVar("held")


@contextmanager
def command_scope() -> Iterator[None]:
    """Scope one command, so that the hub is asked once about each model and each data notice is logged once."""
    with remembering_answers(), saying_each_once(), ExitStack() as held:
        held.callback(_held.reset, _held.set(held))
        yield


def until_the_command_ends(context: AbstractContextManager[T]) -> T:
    """Enters `context`, and leaves it when the current command ends."""
    return _held.get().enter_context(context)
