"""DPO's reference log-probabilities: computed once with the starting weights, and kept in the run folder."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from glotta.console import Progress, log
from glotta.data import Example, Segment
from glotta.objectives import Dpo, key_of, log_probs_of
from glotta.parallel import Strategy
from glotta.planning import Plan
from glotta.storage import atomic

FILE = "reference.safetensors"
_PAIRS_AT_ONCE = 64


def load_reference(folder: Path) -> dict[int, float]:
    try:
        stored = load_file(folder / FILE)
        return dict(zip(stored["keys"].tolist(), stored["log_probs"].tolist(), strict=True))
    except (FileNotFoundError, SafetensorError):
        log.warning("%s is missing or damaged, and is computed again.", folder / FILE)
        return {}


def complete_reference(objective: Dpo, strategy: Strategy, plan: Plan) -> None:
    """Scores every pair that the run will meet. The model must still have its starting weights."""
    (total, examples), done = _pairs_met(plan), 0
    with Progress("Scoring the reference", total) as progress:
        while chunk := list(islice(examples, _PAIRS_AT_ONCE * plan.world.size)):
            answers = {key_of(answer): answer for pair in chunk for answer in objective.units(pair, ())[0]}
            if missing := [answer for key, answer in answers.items() if key not in objective.reference]:
                for part in plan.world.gather(_score(missing, strategy)):
                    objective.reference |= part
            done += len(chunk)
            progress.update(done, f"{done:,}/{total:,} pairs")


def save_reference(reference: dict[int, float], folder: Path) -> None:
    arrays = {"keys": np.array(list(reference), np.int64), "log_probs": np.array(list(reference.values()))}
    with atomic.new_file(folder / FILE) as draft:
        save_file(arrays, draft)


def _score(answers: list[Segment], strategy: Strategy) -> dict[int, float]:
    """This process's part of them."""
    scores: dict[int, float] = {}
    for micro_batch in strategy.micro_batches([(answer,) for answer in answers]):
        losses = strategy.score(micro_batch, each_token=True)
        if own := [answer for (answer,) in micro_batch]:
            scores |= zip(map(key_of, own), log_probs_of(own, losses).tolist(), strict=True)
    return scores


def _pairs_met(plan: Plan) -> tuple[int, Iterator[Example]]:
    """A run of less than an epoch does not pay for the pairs that it never reaches."""
    is_short = plan.steps < plan.order.steps_per_epoch
    steps, sources = plan.steps * is_short, plan.corpus.validation + ([] if is_short else plan.corpus.train)

    def examples() -> Iterator[Example]:
        yield from (example for step in range(1, steps + 1) for example in plan.order.batch_at(step))
        yield from (source[index] for source in sources for index in range(len(source)))

    return steps * plan.recipe.train.batch_size + sum(map(len, sources)), examples()
