"""How a run ends early: by a signal, which lets it finish the step and save, or by a failure, which is explained."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from glotta.console import log
from glotta.errors import GlottaError
from glotta.hardware import World, is_out_of_memory
from glotta.planning import Job, Plan, ways_to_save_memory
from glotta.runs import RunFolder
from glotta.storage import atomic
from glotta.training.step import Diverged


@dataclass
class StopRequest:
    """Notes Ctrl-C or SIGTERM for the loop to act on. A second Ctrl-C interrupts at once."""

    signal_number: int = 0

    def receive(self, number: int, frame: FrameType | None) -> None:
        if self.signal_number == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.signal_number:
            # From a thread, because the interrupted code may be in the middle of writing to the same stream.
            threading.Thread(target=log.info, args=["Stopping after this step, with a checkpoint."]).start()
        self.signal_number = number


@contextmanager
def listening_for_stop() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request.receive) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def explaining_failure(plan: Plan, world: World, run: RunFolder) -> Iterator[None]:
    """Turns a full disk, divergence or a lack of memory into a message that says what is kept and what to change."""
    try:
        with atomic.explaining_full_disk(
            run.path, "No checkpoint is lost. Free space, and run the same command to resume."
        ):
            yield
    except Diverged as error:
        problem = f"{error.problem}, so the run has stopped. {_what_is_kept(run)}"
        raise GlottaError(problem, _remedy_for_divergence(plan.job)) from None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise GlottaError(f"Out of memory. {_what_is_kept(run)}", ways_to_save_memory(plan, world)) from None


def _remedy_for_divergence(job: Job) -> str:
    opening = "Lower" if job.precision == "fp32" else "Resume with train.precision=fp32, or lower"
    # Beside a rate, "auto" would mean AdamW.
    keep_muon = ", set train.optimizer=muon" if job.optimizer.name == "muon" and "train.optimizer" in job.chosen else ""
    return f"{opening} train.learning_rate{keep_muon} and pass --restart."


def _what_is_kept(run: RunFolder) -> str:
    steps = run.checkpoint_steps()
    return (
        f"The last checkpoint, {run.checkpoint_at(steps[-1])}, is intact." if steps else "There is no checkpoint yet."
    )
