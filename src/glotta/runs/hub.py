"""Requests to the Hugging Face hub with a time limit, and a way to block other libraries' requests to it."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from glotta.errors import first_line

T = TypeVar("T")

_SECONDS_WITH_A_COPY = 4  # the time limit when a cached copy can be used instead
_SECONDS_WITHOUT_A_COPY = 15
_ANSWERS = "GLOTTA_HUB_ANSWERS"  # in the environment, so that the processes that a command starts have them too
_AWAY = "why the hub is away"
_COMMITS = "the commit of each model"
_SWITCHED_OFF = "HF_HUB_OFFLINE is set"


class NoAnswer(Exception):
    """The hub is out of reach, silent, overloaded or broken."""


@contextmanager
def remembering_answers() -> Iterator[None]:
    """Cache the hub's answers for the duration of one command.

    The command then sees one revision of each model, and waits only once for a hub that is unreachable.
    """
    is_outermost = _ANSWERS not in os.environ
    os.environ.setdefault(_ANSWERS, "{}")
    try:
        yield
    finally:
        if is_outermost:
            del os.environ[_ANSWERS]


def answers() -> dict[str, Any]:
    """The hub's answers that have been cached during this command."""
    return json.loads(os.environ.get(_ANSWERS, "{}"))


def remember(new: dict[str, Any]) -> None:
    """Add to the cached answers. Does nothing outside `remembering_answers`."""
    if _ANSWERS in os.environ:
        os.environ[_ANSWERS] = json.dumps(answers() | new)


def commits() -> dict[str, str]:
    """The commit that this command uses for each hub model, by its id, or by `id@revision` if one was named."""
    return answers().get(_COMMITS, {})


def keep_to(chosen: dict[str, str]) -> None:
    """Use these commits for the rest of the command, whatever the hub has by now."""
    remember({_COMMITS: commits() | chosen})


@contextmanager
def keeping_to(chosen: dict[str, str]) -> Iterator[None]:
    """Use these commits within the block alone."""
    before = commits()
    keep_to(chosen)
    try:
        yield
    finally:
        remember({_COMMITS: before})


def is_away() -> bool:
    """Whether the latest request of this command found the hub unreachable or switched off."""
    return bool(answers().get(_AWAY))


def ask(question: Callable[[], T], *, has_copy: bool) -> T:
    """Return the result of `question`, a call to the hub's client, or raise `NoAnswer`.

    The time limit is short with `has_copy`, since there is a cached copy to fall back on. A refusal, such as "not
    found", is raised as the client raises it.
    """
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        remember({_AWAY: _SWITCHED_OFF})
        raise NoAnswer(_SWITCHED_OFF)
    if has_copy and is_away():
        raise NoAnswer(answers()[_AWAY])
    seconds = _SECONDS_WITH_A_COPY if has_copy else _SECONDS_WITHOUT_A_COPY
    try:
        answer = _within(seconds, question)
    except Exception as error:  # the hub's, the network's and the proxy's errors share no base class
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status and status < 500 and status != 429:
            raise
        remember({_AWAY: (reason := f"HTTP {status}" if status else first_line(error))})
        raise NoAnswer(reason) from None
    remember({_AWAY: None})
    return answer


@contextmanager
def offline(is_offline: bool = True) -> Iterator[None]:
    """Make any library's request to the hub fail at once, like HF_HUB_OFFLINE=1, which is read only on import."""
    from huggingface_hub import get_session
    from huggingface_hub.errors import OfflineModeIsEnabled

    def refuse(request: Any) -> None:
        if is_offline:
            raise OfflineModeIsEnabled(f"{request.url} is not in the cache.")

    hooks = get_session().event_hooks["request"]
    hooks.append(refuse)
    try:
        yield
    finally:
        hooks.remove(refuse)


def _within(seconds: float, call: Callable[[], T]) -> T:
    """Return `call()`, run in a daemon thread, or raise `TimeoutError` after `seconds`.

    Many of the client's calls take no timeout, and none covers a name lookup or the waits between retries.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(seconds)
    if thread.is_alive():
        raise TimeoutError(f"silent for {seconds:g} seconds")
    return outcome.result()
