"""Validation, and an objective's preparation before the first step."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from torch import Tensor

from glotta.console import Progress, log
from glotta.data import NO_LOSS, Example, Examples, Segment, Unit
from glotta.evaluation import Totals
from glotta.hardware import World
from glotta.objectives import Objective
from glotta.planning import Inputs
from glotta.storage import atomic
from glotta.tokenizer import Encoder
from glotta.training.step import Stepper

_VALIDATED_AT_ONCE = 256
_PREPARED_AT_ONCE = 64  # for each process


def validate(stepper: Stepper, sources: Sequence[Examples], encoder: Encoder) -> dict[str, Totals]:
    """The loss and the metrics of each held-out source."""
    objective, totals, done = stepper.objective, {source.name: Totals() for source in sources}, 0
    with Progress("Validating", count := sum(map(len, sources))) as progress:
        for source in sources:
            for start in range(0, len(source), _VALIDATED_AT_ONCE):
                indices = list(range(start, min(start + _VALIDATED_AT_ONCE, len(source))))
                units = objective.batch_units((source[index] for index in indices), stepper.seed, 0, indices)
                micro_batches, sums = stepper.batcher.cut(units), np.zeros(1 + len(objective.metrics))
                for number, micro_batch in enumerate(micro_batches, start=1):
                    sums += stepper.strategy.score(micro_batch).tolist()
                    reached = done + len(indices) * number // len(micro_batches)
                    progress.update(reached, f"{reached:,}/{count:,} examples")
                nats, *metrics = stepper.world.total(*sums.tolist())
                size = _target_bytes(units, encoder) if objective.has_bits_per_byte else 0
                named = dict(zip(objective.metrics, metrics, strict=True))
                totals[source.name] += Totals(nats, objective.weight(units), size, named)
                done += len(indices)
    return totals


def consult_objective(inputs: Inputs, steps: int, world: World) -> None:
    inputs.objective.consult(lambda: _examples_met(inputs, steps)[1], world)


def prepare_objective(stepper: Stepper, inputs: Inputs, steps: int) -> None:
    """Run the objective's preparation on every example that the run will use.

    The model must still have its starting weights.
    """
    if not stepper.objective.preparation:
        return
    (count, examples), done = _examples_met(inputs, steps), 0
    with Progress(stepper.objective.preparation, count) as progress:
        while part := list(islice(examples, _PREPARED_AT_ONCE * stepper.world.size)):
            stepper.objective.prepare(part, partial(token_losses, stepper))
            done += len(part)
            progress.update(done, f"{done:,}/{count:,} examples")


def save_preparation(objective: Objective, folder: Path) -> None:
    if objective.preparation:
        with atomic.new_file(folder / objective.state_file) as draft:
            save_file(objective.state(), draft)


def load_preparation(objective: Objective, folder: Path, world: World) -> None:
    """Load the preparation that an earlier attempt saved into the objective, on every process."""

    def read() -> dict[str, np.ndarray] | None:
        try:
            return load_file(folder / objective.state_file)
        except (FileNotFoundError, SafetensorError):
            log.warning("%s is missing or damaged, and is computed again.", folder / objective.state_file)
            return None

    if objective.preparation and (state := world.from_main(read)):
        objective.load_state(state)


def _target_bytes(units: list[Unit], encoder: Encoder) -> int:
    return sum(encoder.count_bytes(part.labels[part.labels != NO_LOSS]) for unit in units for part in unit)


def token_losses(stepper: Stepper, segments: Sequence[Segment]) -> list[Tensor]:
    """The loss at each target of each segment. The processes divide the work, and all get the whole result."""
    places, own = {id(segment): place for place, segment in enumerate(segments)}, dict[int, Tensor]()
    for micro_batch in stepper.batcher.cut([(segment,) for segment in segments]):
        losses = stepper.strategy.score(micro_batch, each_token=True).cpu()
        if micro_batch:
            parts = losses.split([segment.targets for (segment,) in micro_batch])
            own |= {places[id(segment)]: part.clone() for (segment,), part in zip(micro_batch, parts, strict=True)}
    found = {place: losses for part in stepper.world.gather(own) for place, losses in part.items()}
    return [found[places[id(segment)]] for segment in segments]


def _examples_met(inputs: Inputs, steps: int) -> tuple[int, Iterator[Example]]:
    """The number of examples that the run uses, and an iterator over them.

    A run of less than an epoch does not reach them all.
    """
    order, corpus = inputs.order, inputs.corpus
    batches, sources = (
        (steps, corpus.validation) if steps < order.steps_per_epoch else (0, corpus.validation + corpus.train)
    )

    def examples() -> Iterator[Example]:
        yield from (example for step in range(1, batches + 1) for example in order.batch_at(step))
        yield from (source[index] for source in sources for index in range(len(source)))

    return batches * inputs.batch_size + sum(map(len, sources)), examples()
