"""What one call of a verb remembers, and the next must not."""

from collections.abc import Iterator
from contextlib import contextmanager

from glotta.console import saying_each_once
from glotta.runs import remembering_answers


@contextmanager
def command_scope() -> Iterator[None]:
    """Within it, the hub is asked once about each model, and each notice about the data is logged once."""
    with remembering_answers(), saying_each_once():
        yield
