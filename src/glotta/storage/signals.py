"""Ends processes so that they leave nothing half-written: at SIGTERM and SIGHUP as at Ctrl-C, and with a parent."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_TO_UNWIND = 3


@contextmanager
def exiting_on_signals(clean_up: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Within the block, SIGTERM and SIGHUP raise `SystemExit` with a shell's status: 128 plus the signal's number.

    If the block does not end soon after, another thread calls `clean_up` and ends the process. A signal that the
    program ignores or handles itself, as under nohup, is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not (numbers := [number for number in _SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]):
        yield
        return

    def leave(number: int, frame: FrameType | None) -> None:
        for each in numbers:  # a closing terminal sends several, and the second must not cut the cleaning short
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    with _ending_anyway(numbers, clean_up):
        try:
            for number in numbers:
                signal.signal(number, leave)
            yield
        finally:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)


def exit_with_parent(parent: int) -> None:
    """Ends this process as soon as `parent` is gone, so that it does not write beside a command that resumes."""
    import psutil

    def watch() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):  # Windows goes on naming a parent that has ended
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _ending_anyway(numbers: list[int], clean_up: Callable[[], None]) -> Iterator[None]:
    """Watch for the signals from a thread. Python runs no handler during a native call, which may take minutes."""
    has_ended = threading.Event()
    ours, theirs = socket.socketpair()

    def watch() -> None:
        while received := ours.recv(1):
            if received[0] in numbers and not has_ended.wait(_SECONDS_TO_UNWIND):
                clean_up()
                os._exit(128 + received[0])

    with ours, theirs:
        theirs.setblocking(False)
        if (earlier := signal.set_wakeup_fd(theirs.fileno())) != -1:
            signal.set_wakeup_fd(earlier)  # an event loop needs it
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            signal.set_wakeup_fd(earlier)
            theirs.shutdown(socket.SHUT_WR)
            watcher.join()
