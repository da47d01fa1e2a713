"""DPO's reference log-probabilities: computed once with the starting weights, and kept in the run folder."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from glotta.console import Progress, log
from glotta.data.example import Example
from glotta.data.microbatches import divide
from glotta.objectives.dpo import Dpo, key_of, log_probs_of
from glotta.parallel.strategy import Strategy
from glotta.recipe import decided
from glotta.runs import durable
from glotta.training.plan import Plan

FILE = "reference.safetensors"
_PAIRS_AT_ONCE = 64


def load_reference(objective: Dpo, folder: Path) -> None:
    try:
        stored = load_file(folder / FILE)
        objective.reference = dict(zip(stored["keys"].tolist(), stored["log_probs"].tolist(), strict=True))
    except FileNotFoundError:
        pass
    except SafetensorError:
        log.warning("%s is damaged, and is computed again.", folder / FILE)


def complete_reference(objective: Dpo, strategy: Strategy, plan: Plan) -> None:
    """Scores every pair that the run will meet. The model must still have its starting weights."""
    budget, padded = decided(plan.recipe.train.micro_batch_tokens), objective.scorer.path.layout != "packed"
    total, examples = _pairs_met(plan)
    done = 0
    with Progress("Scoring the reference", total) as progress:
        while chunk := list(islice(examples, _PAIRS_AT_ONCE)):
            answers = {key_of(answer): answer for pair in chunk for answer in objective.units(pair, ())[0]}
            missing = [(answer,) for key, answer in answers.items() if key not in objective.reference]
            for micro_batch in divide(missing, budget, 1, padded=padded)[0] if missing else []:
                scored = [answer for (answer,) in micro_batch]
                log_probs = log_probs_of(scored, strategy.score(micro_batch, each_token=True)).tolist()
                objective.reference.update(zip(map(key_of, scored), log_probs, strict=True))
            done += len(chunk)
            progress.update(done, f"{done:,}/{total:,} pairs")


def save_reference(objective: Dpo, folder: Path) -> None:
    keys, log_probs = np.array(list(objective.reference), np.int64), np.array(list(objective.reference.values()))
    with durable.new_file(folder / FILE) as draft:
        save_file({"keys": keys, "log_probs": log_probs}, draft)


def _pairs_met(plan: Plan) -> tuple[int, Iterator[Example]]:
    """A run of less than an epoch does not pay for the pairs that it never reaches."""
    is_short = plan.steps < plan.order.steps_per_epoch
    steps, sources = plan.steps * is_short, plan.corpus.validation + ([] if is_short else plan.corpus.train)

    def examples() -> Iterator[Example]:
        yield from (example for step in range(1, steps + 1) for example in plan.order.batch_at(step))
        yield from (source[index] for source in sources for index in range(len(source)))

    return steps * plan.recipe.train.batch_size + sum(map(len, sources)), examples()
