"""Makes all processes report the first failure. When one fails, the others fail in their next collective."""

import atexit
import itertools
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch.distributed as dist

from glotta.errors import GlottaError, first_line
from glotta.hardware import World, leave

FAILURE_FILE = "GLOTTA_FAILURE_FILE"  # set by a launcher that will report the failure itself

_SECONDS_TO_NOTICE = 30  # enough for processes that fail together to close their trackers
_jobs = itertools.count()  # every process runs the same ones


class Stopped(GlottaError):
    """A signal ended the run. The exit status is 128 plus its number, as in a shell."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class Restartable(GlottaError):
    """A failure after which the processes should restart: the run's folder now holds a setting that prevents it."""

    exit_status = 75  # EX_TEMPFAIL


class LostContact(GlottaError):
    """Another process has died without reporting a failure."""


@contextmanager
def sharing_failure(world: World) -> Iterator[None]:
    """Turns any failure inside it into the first failure of any process, which one process on each machine reports."""
    if world.store is None:
        yield
        return
    store = dist.PrefixStore(f"job {next(_jobs)}", world.store)
    try:
        with _ending_with_the_others(store):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if world.device.type == "cuda":
            atexit.unregister(leave)  # NCCL would wait for processes that are waiting for this one
        first = own = pickle.dumps(_explained(error, world.rank)).hex()
        is_first_on_this_machine = True
        try:
            first = store.compare_set("failure", "", own).decode()
            is_first_on_this_machine = store.add(f"told/{world.rank // world.local_size}", 1) == 1
        except dist.DistError:
            pass  # the machine that kept the store is gone
        if is_first_on_this_machine and FAILURE_FILE in os.environ:
            Path(os.environ[FAILURE_FILE]).write_text(first)
        if first == own and not isinstance(error, GlottaError | KeyboardInterrupt) and not _lost_contact(error):
            raise  # a bug, whose traceback is wanted
        failure = failure_from(first)
        failure.is_reported = not is_first_on_this_machine or FAILURE_FILE in os.environ
        raise failure from None


@contextmanager
def _ending_with_the_others(store: dist.Store) -> Iterator[None]:
    """Ends this process soon after another has failed. NCCL would not notice, and wait until its time limit."""
    is_done = threading.Event()

    def watch() -> None:
        with suppress(dist.DistError):
            while not is_done.wait(1):
                if store.check(["failure"]):
                    failure = failure_from(store.get("failure").decode())
                    if not is_done.wait(_SECONDS_TO_NOTICE):
                        os._exit(failure.exit_status)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()


def failure_from(pickled: str) -> GlottaError:
    """Unpickle a failure that a process has left in the store or in the launcher's file."""
    return pickle.loads(bytes.fromhex(pickled))


def _explained(error: BaseException, rank: int) -> GlottaError:
    if isinstance(error, GlottaError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Stopped("Stopped before training began.")
    if _lost_contact(error):
        return LostContact(
            f"Process {rank} lost contact with another, which has died.", "Run the same command to resume."
        )
    return GlottaError(f"Process {rank} failed: {type(error).__name__}: {first_line(error)}")


def _lost_contact(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo/transport" in str(error))
