"""The ways in which a run can end early, each told with what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from glotta.errors import GlottaError, UserError
from glotta.hardware import best_precision, describe, is_out_of_memory
from glotta.model import is_stored_quantized
from glotta.planning import Footprint, Load, Plan
from glotta.runs import RunFolder
from glotta.storage import explaining_full_disk
from glotta.training.step import Diverged

# A job is refused only if its estimate is this many times the memory. Apple's is a recommendation, and it swaps.
_BEYOND_DOUBT = {"cuda": 1.1, "cpu": 1.25, "mps": 2.0}


def require_fitting(plan: Plan) -> None:
    """Refuses a job that has no room for even its longest example alone."""
    if is_stored_quantized(plan.origin.config):  # the estimate takes its weights for unquantized ones
        return
    world, longest = plan.world, max(source.longest for source in plan.corpus.train)
    sequence = longest / 2 if plan.recipe.train.objective == "dpo" else longest
    footprint = Footprint.of(plan.recipe, plan.origin, plan.skeleton, world, plan.shards)
    smallest = Load(tokens=sequence, targets=1, pairs=sequence**2, keys=sequence, longest=sequence)
    needed = footprint.needed(smallest, accumulates=plan.recipe.train.batch_size > 1, has_stepped=plan.steps > 1)
    swap = psutil.swap_memory().total if world.device.type == "cpu" else 0
    if needed > _BEYOND_DOUBT[world.device.type] * world.memory + swap:
        ways = _same_run_savings(plan) | _new_run_savings(plan)
        listed = "".join(f"\n  {way}" for way, applies in ways.items() if applies)
        raise UserError(
            f"The job needs about {needed / 2**30:,.1f} GiB on each device even for one example at a time, and "
            f"the {describe(world.device)} has {world.memory / 2**30:,.1f} GiB.",
            f"Use one or more of these:{listed}",
        )


@contextmanager
def explaining_failure(plan: Plan, run: RunFolder) -> Iterator[None]:
    try:
        with explaining_full_disk(run.path, "No checkpoint is lost. Free space, and run the same command to resume."):
            yield
    except Diverged as error:
        remedy = "Resume with train.precision=fp32, or lower" if plan.recipe.train.precision != "fp32" else "Lower"
        # Beside a rate, "auto" would mean AdamW.
        is_muon = plan.recipe.train.optimizer == "muon" and "train.optimizer" in plan.chosen
        remedy += f" train.learning_rate{', set train.optimizer=muon' * is_muon} and pass --restart."
        raise GlottaError(f"{error}, so the run has stopped. {_what_is_kept(run)}", f"{remedy}") from None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise GlottaError(f"Out of memory. {_what_is_kept(run)}", f"{_ways_to_save_memory(plan)}") from None


def _what_is_kept(run: RunFolder) -> str:
    steps = run.checkpoint_steps()
    return (
        f"The last checkpoint, {run.checkpoint_at(steps[-1])}, is intact." if steps else "There is no checkpoint yet."
    )


def _ways_to_save_memory(plan: Plan) -> str:
    train, longest = plan.recipe.train, max(source.longest for source in plan.corpus.train)
    largest = min(int(train.micro_batch_tokens), train.batch_size * longest)
    smaller = {f"train.micro_batch_tokens={max(largest // 4, longest)}": largest > longest}
    same_run = (
        _same_run_savings(plan) if "train.micro_batch_tokens" in plan.chosen else smaller | _same_run_savings(plan)
    )
    same, new = ([way for way, applies in ways.items() if applies] for ways in (same_run, _new_run_savings(plan)))
    listed = "".join(f"\n  {way}" for way in same)
    return f"The run resumes if you add one or more of these:{listed}\nA new run could use {' or '.join(new)}."


def _same_run_savings(plan: Plan) -> dict[str, bool]:
    """Each way to save memory that a resume allows, and whether this job has it left."""
    train, world = plan.recipe.train, plan.world
    half = "fp16" if best_precision(world.device) == "fp16" else "bf16"
    return {
        "train.activation_checkpointing=true": not train.activation_checkpointing,
        f"train.precision={half}": train.precision in ("fp32", "tf32"),
        "train.strategy=fsdp": world.size > 1 and train.strategy == "ddp",
        "more devices, with train.strategy=fsdp": world.size == 1 or train.strategy != "ddp",
    }


def _new_run_savings(plan: Plan) -> dict[str, bool]:
    recipe = plan.recipe
    return {
        "a lower data.max_length": True,
        "lora": recipe.model.base is not None and not recipe.lora,
        "model.quantize=nf4": bool(recipe.lora) and recipe.model.quantize != "nf4",
        "a smaller model": True,
    }
