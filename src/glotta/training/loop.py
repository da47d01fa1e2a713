"""The loop. Whatever depends on the objective, the device or the strategy lives behind the names that it calls."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from glotta.data.example import Example
from glotta.data.order import Order
from glotta.evaluation.loss import score_sources
from glotta.parallel.failures import Stopped
from glotta.runs.checkpoints import Position
from glotta.training.checkpointing import Checkpointer
from glotta.training.monitor import Monitor
from glotta.training.plan import Plan
from glotta.training.schedules import learning_rate
from glotta.training.step import Stepper
from glotta.training.stopping import StopRequest


def run_steps(
    plan: Plan, position: Position, stepper: Stepper, monitor: Monitor, checkpointer: Checkpointer, stop: StopRequest
) -> None:
    def validate() -> None:
        if sources := plan.corpus.validation:
            scores = score_sources(stepper.strategy, sources, plan.tokenizer.encoder, plan.recipe.seed)
            monitor.validation(position.step, scores)

    if position.step == 0:
        validate()
    steps = range(position.step + 1, plan.steps + 1)
    batches = _read_ahead(plan.order, steps)
    for step in steps:
        started = time.perf_counter()
        batch = next(batches)
        loss = stepper.accumulate_gradients(batch, step)
        update = stepper.update(step, loss, learning_rate(plan.recipe.train, step, plan.steps))
        _advance(position, batch, seconds := time.perf_counter() - started, stepper)

        monitor.utilization.note_step(batch, seconds)
        monitor.step(position, update)
        if validates := plan.validates_at(step):
            validate()
        is_due = plan.ends_epoch(step) or checkpointer.is_due(step, validated=validates)
        saves, signals = zip(*plan.world.gather((is_due, stop.signal_number)), strict=True)
        if any(saves) or any(signals):
            checkpointer.save(position)
        if any(signals) and step < plan.steps:
            raise Stopped(f"Stopped after step {step:,}, which is saved. Run the same command to resume.", max(signals))


def _read_ahead(order: Order, steps: range) -> Iterator[list[Example]]:
    """Each batch is read while the one before it trains."""
    with ThreadPoolExecutor(1, "glotta-reader") as reader:
        coming = reader.submit(order.batch_at, steps[0])
        for step in steps[1:]:
            batch, coming = coming.result(), reader.submit(order.batch_at, step)
            yield batch
        last = coming.result()
    yield last


def _advance(position: Position, batch: list[Example], seconds: float, stepper: Stepper) -> None:
    position.step += 1
    position.seconds += seconds
    position.loss_scale = dict(vars(stepper.loss_scale)) if stepper.loss_scale else {}
    for example in batch:
        position.tokens += example.tokens
        position.source_tokens[example.source] += example.tokens
