"""A plan's peak memory and training time, without loading weights."""

from dataclasses import dataclass

import psutil

from glotta.hardware import DTYPES, use_every_core
from glotta.planning.estimates.duration import operations, operations_per_second
from glotta.planning.estimates.memory import Footprint
from glotta.planning.estimates.workload import workload_of
from glotta.planning.plan import Plan

# The kernels' code and the work space of the matrix library, which a process that has only planned has not touched.
_RUNTIME_BYTES = 100 * 10**6


@dataclass(frozen=True)
class Estimate:
    peak_memory_bytes: int  # on a CPU, resident in a process; otherwise allocated on each device
    fits: bool
    seconds: float


def estimate(plan: Plan) -> Estimate:
    world, train = plan.world, plan.recipe.train
    footprint = Footprint.of(plan.recipe, plan.origin, plan.skeleton, world, plan.shards)
    workload = workload_of(plan, footprint.costs)
    needed = max(
        footprint.needed(load, accumulates=accumulates, has_stepped=plan.steps > 1)
        for accumulates, loads in ((False, workload.first_micro_batches), (True, workload.later_micro_batches))
        for load in loads
    )
    # This process has the libraries, the tokenizer and the data that training would have.
    baseline = _RUNTIME_BYTES + (psutil.Process().memory_info().rss if footprint.is_cpu else 0)

    use_every_core(world.local_size)
    rate = world.size * operations_per_second(world.device, DTYPES[train.precision], footprint.costs.hidden)
    return Estimate(
        peak_memory_bytes=round(baseline + footprint.with_checkpoint(needed)),
        fits=baseline + needed <= world.memory,
        seconds=operations(plan, footprint.costs, workload) / rate,
    )
