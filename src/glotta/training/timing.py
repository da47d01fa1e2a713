"""Times the steps of a plan, without a run folder."""

import time
from contextlib import closing

from glotta.data import Unit
from glotta.hardware import World, keeping_freed_memory
from glotta.planning import Plan
from glotta.training.setup import set_up
from glotta.training.step import Stepper

_SECONDS = 6  # of steps, after the first
_LEAST_STEPS = 2


def time_steps(plan: Plan, world: World) -> tuple[float, float]:
    """The seconds of an update, and of the passes for each token."""
    stepper, times = set_up(plan, world), list[tuple[float, float, int]]()
    with closing(stepper.strategy), keeping_freed_memory(world.device):
        while len(times) <= _LEAST_STEPS or sum(update + passes for update, passes, _ in times[1:]) < _SECONDS:
            step = len(times) + 1
            units = stepper.objective.batch_units(plan.inputs.order.batch_at(step), stepper.seed, step)
            times.append(_timed(stepper, units, step))
    updates, passes, tokens = map(sum, zip(*times[1:], strict=True))
    return updates / len(times[1:]), passes / tokens


def _timed(stepper: Stepper, units: list[Unit], step: int) -> tuple[float, float, int]:
    started = time.perf_counter()
    loss = stepper.accumulate_gradients(units, step).loss  # reading it waits for a GPU, as does the gradient's norm
    passed = time.perf_counter()
    stepper.update(step, loss, learning_rate=0.0)
    return time.perf_counter() - passed, passed - started, sum(len(segment) for unit in units for segment in unit)
