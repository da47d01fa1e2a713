"""The training loop. It has no code that depends on the objective, the device or the strategy."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from glotta.data import Order, Share, share_at
from glotta.evaluation import Outcome, Totals
from glotta.optim import Schedule
from glotta.parallel import Stopped
from glotta.planning import Calendar
from glotta.runs import Position
from glotta.training.checkpointing import Checkpointer
from glotta.training.microbatching import MemoryGuard
from glotta.training.progress.monitor import Monitor
from glotta.training.step import Stepper
from glotta.training.stopping import StopRequest


@dataclass(frozen=True)
class Loop:
    calendar: Calendar
    schedule: Schedule
    order: Order
    stepper: Stepper
    validate: Callable[[], dict[str, Totals]] | None  # None without validation data
    test: Callable[[], dict[str, Outcome]] | None  # None without eval
    guard: MemoryGuard
    monitor: Monitor
    checkpointer: Checkpointer

    def run(self, position: Position, stop: StopRequest) -> None:
        """Trains from `position` to the last step, or until a signal asks to stop."""
        calendar, stepper = self.calendar, self.stepper
        if position.step == 0:
            self._validate(0)
        steps = range(position.step + 1, calendar.steps + 1)
        shares = self._read_ahead(steps)
        for step in steps:
            started = time.perf_counter()
            share = next(shares)
            units = stepper.objective.batch_units(share.examples, stepper.seed, step, share.slots)
            are_own = share.slots is not None
            totals = self.guard.run(partial(stepper.accumulate_gradients, units, step, are_own=are_own))
            update = stepper.update(step, totals.loss, self.schedule.rate_at(step))
            self._advance(position, share, seconds := time.perf_counter() - started)
            self.monitor.utilization.note_step(units, seconds, are_own=are_own)
            self.monitor.step(position, totals, update)
            if validates := calendar.validates_at(step):
                self._validate(step)
            is_due = self.checkpointer.is_due(step, ends_epoch=calendar.ends_epoch(step), validated=validates)
            saves, signals = zip(*stepper.world.gather((is_due, stop.signal_number)), strict=True)
            if any(saves) or any(signals):
                self.checkpointer.save(position, self.guard.identity)
            if any(signals) and step < calendar.steps:
                message = f"Stopped after step {step:,}, which is saved. Run the same command to resume."
                raise Stopped(message, max(signals))

    def _validate(self, step: int) -> None:
        if self.validate:
            self.monitor.validation(step, self.guard.run(self.validate))
        if self.test:
            self.monitor.tests(step, self.guard.run(self.test))

    def _read_ahead(self, steps: range) -> Iterator[Share]:
        """This process's share of each step's batch, read while the one before it trains."""
        read = partial(share_at, self.order, rank=self.stepper.world.rank, processes=self.stepper.world.size)
        with ThreadPoolExecutor(1, "glotta-reader") as reader:
            coming = reader.submit(read, steps[0])
            for step in steps[1:]:
                share, coming = coming.result(), reader.submit(read, step)
                yield share
            last = coming.result()
        yield last

    def _advance(self, position: Position, share: Share, seconds: float) -> None:
        position.step += 1
        position.seconds += seconds
        position.loss_scale = dict(vars(self.stepper.loss_scale)) if self.stepper.loss_scale else {}
        for source, tokens in share.source_tokens.items():
            position.tokens += tokens
            position.source_tokens[source] += tokens
