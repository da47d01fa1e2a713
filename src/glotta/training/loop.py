"""The loop. Whatever depends on the objective, the device or the strategy lives behind the names that it calls."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from glotta.data import Share, share_at
from glotta.evaluation.loss import score_sources
from glotta.optim import learning_rate
from glotta.parallel import Stopped
from glotta.planning import Plan
from glotta.runs import Position
from glotta.training.checkpointing import Checkpointer
from glotta.training.progress.monitor import Monitor
from glotta.training.shrinking import Shrinker
from glotta.training.step import Stepper
from glotta.training.stopping import StopRequest


def run_steps(
    plan: Plan,
    position: Position,
    stepper: Stepper,
    shrinker: Shrinker,
    monitor: Monitor,
    checkpointer: Checkpointer,
    stop: StopRequest,
) -> None:
    def validate() -> None:
        if sources := plan.corpus.validation:
            score = partial(score_sources, stepper.strategy, sources, plan.tokenizer.encoder, plan.recipe.seed)
            monitor.validation(position.step, shrinker.fitting(score))

    if position.step == 0:
        validate()
    steps = range(position.step + 1, plan.steps + 1)
    shares = _read_ahead(plan, steps)
    for step in steps:
        started = time.perf_counter()
        share = next(shares)
        loss = shrinker.fitting(partial(stepper.accumulate_gradients, share.examples, step, share.slots))
        update = stepper.update(step, loss, learning_rate(plan.recipe.train, step, plan.steps))
        _advance(position, share, seconds := time.perf_counter() - started, stepper)

        monitor.utilization.note_step(share, seconds)
        monitor.step(position, update)
        if validates := plan.validates_at(step):
            validate()
        is_due = checkpointer.is_due(step, ends_epoch=plan.ends_epoch(step), validated=validates)
        saves, signals = zip(*plan.world.gather((is_due, stop.signal_number)), strict=True)
        if any(saves) or any(signals):
            checkpointer.save(position, shrinker.identity)
        if any(signals) and step < plan.steps:
            raise Stopped(f"Stopped after step {step:,}, which is saved. Run the same command to resume.", max(signals))


def _read_ahead(plan: Plan, steps: range) -> Iterator[Share]:
    """Each batch is read while the one before it trains."""
    read = partial(share_at, plan.order, rank=plan.world.rank, processes=plan.world.size)
    with ThreadPoolExecutor(1, "glotta-reader") as reader:
        coming = reader.submit(read, steps[0])
        for step in steps[1:]:
            share, coming = coming.result(), reader.submit(read, step)
            yield share
        last = coming.result()
    yield last


def _advance(position: Position, share: Share, seconds: float, stepper: Stepper) -> None:
    position.step += 1
    position.seconds += seconds
    position.loss_scale = dict(vars(stepper.loss_scale)) if stepper.loss_scale else {}
    for source, tokens in share.source_tokens.items():
        position.tokens += tokens
        position.source_tokens[source] += tokens
