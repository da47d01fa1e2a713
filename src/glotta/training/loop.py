"""The loop. Whatever depends on the objective, the device or the strategy lives behind the names that it calls."""

import time

from glotta.data.example import Example
from glotta.evaluation.loss import score_sources
from glotta.recipe import decided
from glotta.runs.checkpoints import Position
from glotta.training.checkpointing import Checkpointer
from glotta.training.monitor import Monitor
from glotta.training.plan import Plan
from glotta.training.schedules import learning_rate
from glotta.training.step import Stepper


def run_steps(plan: Plan, position: Position, stepper: Stepper, monitor: Monitor, checkpointer: Checkpointer) -> None:
    train = plan.recipe.train

    def validate() -> None:
        if sources := plan.corpus.validation:
            budget = decided(train.micro_batch_tokens)
            scores = score_sources(stepper.strategy, sources, plan.tokenizer.encoder, budget, plan.recipe.seed)
            monitor.validation(position.step, scores)

    if position.step == 0:
        validate()
    for step in range(position.step + 1, plan.steps + 1):
        started = time.perf_counter()
        batch = plan.order.batch_at(step)
        loss = stepper.accumulate_gradients(batch, step)
        update = stepper.update(step, loss, learning_rate(train, step, plan.steps))
        _advance(position, batch, time.perf_counter() - started, stepper)

        monitor.step(position, update)
        if validates := step == plan.steps or (train.eval_every > 0 and step % train.eval_every == 0):
            validate()
        if checkpointer.is_due(step, validated=validates):
            checkpointer.save(position)
    monitor.summary(position)
    checkpointer.restore_best()


def _advance(position: Position, batch: list[Example], seconds: float, stepper: Stepper) -> None:
    position.step += 1
    position.seconds += seconds
    position.loss_scale = dict(vars(stepper.loss_scale)) if stepper.loss_scale else {}
    for example in batch:
        position.tokens += example.tokens
        position.source_tokens[example.source] = position.source_tokens.get(example.source, 0) + example.tokens
