"""Tries each fast path on the user's own model before training, and keeps those that give the plain model's loss."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from glotta.console import log
from glotta.data.example import Segment
from glotta.errors import first_line
from glotta.model.fusing import fusable_layers
from glotta.model.packing import PACKED
from glotta.model.quantization import without_outliers
from glotta.model.scorer import ComputePath, Scorer

TokenLosses = Callable[[Sequence[Segment]], Tensor]

_LENGTHS = (13, 5, 22)
# As shares of the spread of the losses. A wrong position or a missing term moves them by tens of percent.
_EXACT, _ROUNDED = 1e-3, 0.15
_APART_AMONG_EXPERTS = 1e-4


def choose_path(
    scorer: Scorer, token_losses: TokenLosses, ids: Sequence[int], max_length: int, *, exact: bool, may_fuse_lora: bool
) -> None:
    """Leaves the scorer on the fastest path that passes. `ids` are tokens to probe with; `exact` means fp32.

    `token_losses` calls the scorer in evaluation mode, through whatever wraps it.
    """
    path = ComputePath("alone", scorer.own_attention, "plain")
    with _adapters_visible(scorer.model), without_outliers(scorer.model):
        probe = _Probe(scorer, token_losses, ids, max_length, _EXACT if exact else _ROUNDED)
        if not probe.plain.isfinite().all():
            log.warning("The model's loss is not finite before training, so no fast path can be verified.")
        else:
            path = probe.first_passing({"the chunked output head": replace(path, head="chunked")}) or path
            if may_fuse_lora and fusable_layers(scorer.model):
                path = probe.first_passing({"fused LoRA": replace(path, fused_lora=True)}) or path
            layouts = {
                "packed micro-batches": replace(path, layout="packed", attention=PACKED),
                "padded micro-batches": replace(path, layout="padded"),
            }
            path = probe.first_passing(layouts) or path
    scorer.take(path)


class _Probe:
    def __init__(
        self, scorer: Scorer, token_losses: TokenLosses, ids: Sequence[int], max_length: int, tolerance: float
    ) -> None:
        self._scorer, self._losses, self._tolerance = scorer, token_losses, tolerance
        rng = np.random.default_rng(0)
        lengths = [min(length, max_length) for length in (*_LENGTHS, _LENGTHS[0])]
        *self._segments, self._substitute = (Segment(rng.choice(ids, n), rng.choice(ids, n)) for n in lengths)
        if not scorer.take(ComputePath("alone", "eager", "plain")):
            scorer.take(ComputePath("alone", scorer.own_attention, "plain"))
        self.plain = token_losses(self._segments)

    def first_passing(self, candidates: dict[str, ComputePath]) -> ComputePath | None:
        for name, path in candidates.items():
            try:
                fault = self._fault_of(path)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a model can object to an unfamiliar call in any way
                fault = first_line(error)
            if fault is None:
                return path
            log.info("Not using %s: %s.", name, fault)
        return None

    def _fault_of(self, path: ComputePath) -> str | None:
        if not self._scorer.take(path):
            return "the model has no attention hook"
        if path.head == "chunked" and isinstance(self._scorer.model.get_output_embeddings(), BaseTunerLayer):
            return "the head has an adapter"
        losses = self._losses(self._segments)
        if path.layout == "packed":
            edited, others = self._losses([self._substitute, *self._segments[1:]]), slice(len(self._substitute), None)
            if not self._unmoved(edited[others], losses[others]):
                return "one example affects another"
        if not self._agree(losses, self.plain, self._tolerance):
            return "the loss differs from the plain model's"
        return None

    def _unmoved(self, found: Tensor, expected: Tensor) -> bool:
        """To the bit, since a leak that is faint in random weights grows in training.

        Editing one example leaves every shape, and so all rounding, as it was, unless it changes what experts get.
        """
        if any("expert" in name for name, _ in self._scorer.named_modules()):
            return self._agree(found, expected, _APART_AMONG_EXPERTS)
        return torch.equal(found, expected)

    def _agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        return bool((found - expected).norm() <= tolerance * (self.plain - self.plain.mean()).norm() + 1e-5)


@contextmanager
def _adapters_visible(model: nn.Module) -> Iterator[None]:
    """A new adapter is zero, so a path that left it out would pass. For the probe it is briefly not."""
    adapters = (weight.data for name, weight in model.named_parameters() if "lora_B" in name)
    zeros = [own for own in (w.to_local() if isinstance(w, DTensor) else w for w in adapters) if not own.any()]
    generator = torch.Generator().manual_seed(0)
    for weight in zeros:
        weight.copy_(0.01 * torch.randn(weight.shape, generator=generator))
    try:
        yield
    finally:
        for weight in zeros:
            weight.zero_()
