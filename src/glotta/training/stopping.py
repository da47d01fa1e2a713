"""Ctrl-C and SIGTERM as a request: finish the step, save, and exit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from glotta.console import log


@dataclass
class StopRequest:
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
