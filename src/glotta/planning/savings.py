"""Whether a job can fit at all, and the ways in which it could save memory."""

import psutil

from glotta.errors import UserError
from glotta.hardware import World, best_precision, describe
from glotta.model import ModelSpec, is_stored_quantized
from glotta.parallel import StrategySpec
from glotta.planning.estimates.workload import Load
from glotta.planning.job import Plan

# A job is refused only if its estimate is this many times the memory. Apple's is a recommendation, and it swaps.
_BEYOND_DOUBT = {"cuda": 1.1, "cpu": 1.25, "mps": 2.0}


def require_room(plan: Plan, world: World) -> None:
    """Refuses a job that has no room for even its longest example alone."""
    job, inputs = plan
    if is_stored_quantized(inputs.model.config):  # the estimate takes its weights for unquantized ones
        return
    sequence = inputs.corpus.longest / inputs.objective.segments_per_unit
    smallest = Load(tokens=sequence, targets=1, pairs=sequence**2, keys=sequence, longest=sequence)
    needed = job.footprint.needed(smallest, accumulates=inputs.batch_size > 1, has_stepped=job.calendar.steps > 1)
    swap = psutil.swap_memory().total if world.device.type == "cpu" else 0
    if needed > _BEYOND_DOUBT[world.device.type] * world.memory + swap:
        raise UserError(
            f"The job needs about {needed / 2**30:,.1f} GiB on each device even for one example at a time, and "
            f"the {describe(world.device)} has {world.memory / 2**30:,.1f} GiB.",
            f"Use one or more of these:{_lines(_on_resume(job.strategy, world) + _in_a_new_run(inputs.model))}",
        )


def ways_to_save_memory(plan: Plan, world: World) -> str:
    """The remedy for a run that has run out of memory."""
    job, inputs = plan
    same_run, longest = _on_resume(job.strategy, world), inputs.corpus.longest
    largest = min(job.micro_batch_tokens, inputs.batch_size * longest)
    if "train.micro_batch_tokens" not in job.chosen and largest > longest:  # a chosen one has been lowered already
        same_run.insert(0, f"train.micro_batch_tokens={max(largest // 4, longest)}")
    new_run = " or ".join(_in_a_new_run(inputs.model))
    return f"The run resumes if you add one or more of these:{_lines(same_run)}\nA new run could use {new_run}."


def _on_resume(strategy: StrategySpec, world: World) -> list[str]:
    """The ways to save memory that the same run can resume with."""
    half = "fp16" if best_precision(world.device) == "fp16" else "bf16"
    ways = {
        "train.activation_checkpointing=true": not strategy.activation_checkpointing,
        f"train.precision={half}": strategy.dtype.itemsize == 4,
        "train.strategy=fsdp": world.size > 1 and strategy.name == "ddp",
        "more devices, with train.strategy=fsdp": world.size == 1 or strategy.name != "ddp",
    }
    return [way for way, applies in ways.items() if applies]


def _in_a_new_run(model: ModelSpec) -> list[str]:
    """The ways to save memory that need a new run."""
    ways = {
        "a lower data.max_length": True,
        "lora": model.base is not None and not model.lora,
        "model.quantize=nf4": model.lora is not None and model.quantize != "nf4",
        "a smaller model": True,
    }
    return [way for way, applies in ways.items() if applies]


def _lines(ways: list[str]) -> str:
    return "".join(f"\n  {way}" for way in ways)
