"""The ways in which a run can end early, each told with what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from glotta.errors import GlottaError
from glotta.runs.durable import explaining_full_disk
from glotta.runs.folder import RunFolder
from glotta.training.plan import Plan
from glotta.training.step import Diverged

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc")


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
        raise GlottaError(f"{error}, so the run has stopped. {_what_is_kept(run)}\n{remedy}") from None
    except (RuntimeError, MemoryError) as error:
        is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not is_typed and not any(words in str(error).lower() for words in _OUT_OF_MEMORY):
            raise
        raise GlottaError(f"Out of memory. {_what_is_kept(run)}\n{_ways_to_save_memory(plan)}") from None


def _what_is_kept(run: RunFolder) -> str:
    steps = run.checkpoint_steps()
    return (
        f"The last checkpoint, {run.checkpoint_at(steps[-1])}, is intact." if steps else "There is no checkpoint yet."
    )


def _ways_to_save_memory(plan: Plan) -> str:
    train, longest = plan.recipe.train, max(source.longest for source in plan.corpus.train)
    largest = min(int(train.micro_batch_tokens), train.batch_size * longest)
    same_run = {
        f"train.micro_batch_tokens={max(largest // 4, longest)}": largest > longest,
        "train.activation_checkpointing=true": not train.activation_checkpointing,
        "train.precision=bf16": train.precision in ("fp32", "tf32"),
        "train.strategy=fsdp": plan.world.size > 1 and train.strategy == "ddp",
        "more devices, with train.strategy=fsdp": plan.world.size == 1 or train.strategy != "ddp",
    }
    new_run = {"a lower data.max_length": True, "lora": not plan.recipe.lora, "model.quantize=nf4": plan.recipe.lora}
    same, new = ([way for way, applies in ways.items() if applies] for ways in (same_run, new_run))
    listed = "".join(f"\n  {way}" for way in same)
    return f"The run resumes if you add one or more of these:{listed}\nA new run could use {' or '.join(new)}."
