"""The interface of an objective. Planning and training know objectives through this alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from glotta.data import Example, Kind, MicroBatch, Segment, Unit
from glotta.hardware import World
from glotta.model import Task
from glotta.tokenizer import RunTokenizer


class Score(Protocol):
    """Runs the model on segments. Returns the cross-entropy of each target in order, or with `summed` their sum."""

    def __call__(self, segments: Sequence[Segment], *, summed: bool) -> Tensor: ...


# Runs the untrained model, on all processes together and without gradients. Returns each segment's token losses.
ScoreEach = Callable[[Sequence[Segment]], list[Tensor]]
RandomKey = tuple[int, int, int]  # the seed, the step (0 outside training), and the example's place in its batch


@dataclass(frozen=True)
class Loss:
    """The loss and the metrics of a micro-batch, each as a sum. All are divided by the weight of the whole batch."""

    total: Tensor
    metrics: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Defaults:
    """What "auto" means under an objective."""

    lora_rate: float = 2e-4
    chat_rate: float = 2e-5  # for all weights of a base, on conversations or pairs
    text_rate: float = 1e-4  # for all weights of a base, on documents
    scratch_rate_factor: float = 1.0  # times the rate that suits the model's width
    scratch_optimizer: str = "adamw"


class Objective:
    """Turns examples into units, and units into a loss. By default that is the targets' mean cross-entropy."""

    name: ClassVar[str]  # as `train.objective` gives it
    task: ClassVar[Task] = "causal"  # the kind of model that it trains
    record_kind: ClassVar[Kind | None] = None  # the only kind that it takes, or None for documents and conversations
    defaults: ClassVar[Defaults] = Defaults()
    # Its own keys in the schema's `train`, and their defaults. Their values are passed to the constructor by name.
    options: ClassVar[Mapping[str, float]] = {}
    keeps_dropout: ClassVar[bool] = True  # the model's own

    metrics: ClassVar[tuple[str, ...]] = ()  # the names of those that `loss` returns
    has_perplexity: ClassVar[bool] = False  # the loss is a mean cross-entropy
    has_bits_per_byte: ClassVar[bool] = False  # the loss is the likelihood of the text itself

    segments_per_unit: ClassVar[int] = 1  # memory is estimated from this, and from `units`
    target_share = 1.0  # of an example's labelled tokens, how many become targets in a step
    window_margin = 0  # how many tokens `units` may add to a window of text

    # The progress bar's title for a pass of `prepare` over the data, or None if there is no such pass.
    preparation: ClassVar[str | None] = None
    state_file: ClassVar[str] = "objective.safetensors"  # in the run folder, for what `prepare` has found

    def __init__(self, tokenizer: RunTokenizer) -> None:
        pass

    def units(self, example: Example, key: RandomKey) -> list[Unit]:
        """The example as the model takes it, with each label at the position that predicts it."""
        raise NotImplementedError

    def weight(self, units: Sequence[Unit]) -> int:
        """What the summed loss of `units` is divided by."""
        return sum(segment.targets for unit in units for segment in unit)

    def loss(self, units: MicroBatch, score: Score) -> Loss:
        """It must call `score` once, with all segments: processes that shard a model make their passes together."""
        return Loss(score([segment for unit in units for segment in unit], summed=True))

    def shown(self, example: Example, key: RandomKey) -> Example:
        """The example as `check` and the report show it, with each label on its own token."""
        return example

    def consult(self, examples: Callable[[], Iterable[Example]], world: World) -> None:
        """Called on every process before the model is built. `examples` gives all that the run will meet."""

    def fingerprints(self) -> dict[str, str]:
        """Hashes of what it reads besides the data, which a resume must find unchanged, by a name for each."""
        return {}

    def prepare(self, examples: Sequence[Example], score: ScoreEach) -> None:
        """Called before training, a part at a time, with every example that the run will meet. Again on a resume."""

    def state(self) -> dict[str, np.ndarray]:
        """What `prepare` has found. It is kept in the run folder, and given to `load_state` on a resume."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        pass

    def batch_units(
        self, examples: Iterable[Example], seed: int, step: int, slots: list[int] | None = None
    ) -> list[Unit]:
        """The units of a step's batch. With `slots`, `examples` holds only those at these places in it."""
        placed = zip(slots, examples, strict=True) if slots else enumerate(examples)
        return [unit for slot, example in placed for unit in self.units(example, (seed, step, slot))]
