"""Tries each fast path on the user's own model before training, and keeps those that give the plain model's loss."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from glotta.console import log
from glotta.data.example import NO_LOSS, Segment
from glotta.errors import first_line
from glotta.model.fusing import fusable_layers, fusable_norms
from glotta.model.last_layer import last_feed_forward
from glotta.model.packing import PACKED, Kernel
from glotta.model.quantization import without_outliers
from glotta.model.scorer import ComputePath, Scorer

TokenLosses = Callable[[Sequence[Segment]], Tensor]

_LENGTHS = (13, 5, 22)
_SHARED = (7, 4)  # the others begin with this many tokens of the last, as a system prompt and then a question would
_UNLABELLED = 5
# As shares of the spread of the losses. A wrong position or a missing term moves them by tens of percent.
_EXACT, _ROUNDED = 1e-3, 0.15
_APART_AMONG_EXPERTS = 1e-4


@dataclass(frozen=True)
class Wishes:
    """The shortcuts that suit the job and the machine. Whether each suits the model is for the probe to find."""

    matmul: str = "default"
    kernel: Kernel = "sdpa"
    fused_norms: bool = False
    shared_prefixes: bool = False
    trimmed_last_layer: bool = False


def choose_path(
    scorer: Scorer,
    token_losses: TokenLosses,
    ids: Sequence[int],
    max_length: int,
    *,
    exact: bool,
    may_fuse_lora: bool,
    wishes: Wishes = Wishes(),
) -> None:
    """Leaves the scorer on the fastest path that passes. `ids` are tokens to probe with; `exact` means fp32.

    `token_losses` calls the scorer in evaluation mode, through whatever wraps it.
    """
    path, model = ComputePath("alone", scorer.own_attention, "plain"), scorer.model

    def attempt(name: str, is_wanted: object, **change: Any) -> bool:
        nonlocal path
        if passed := bool(is_wanted) and probe.passes(name, replace(path, **change)):
            path = replace(path, **change)
        return passed

    with _adapters_visible(model), without_outliers(model):
        probe = _Probe(scorer, token_losses, ids, max_length, _EXACT if exact else _ROUNDED)
        if not probe.plain.isfinite().all():
            log.warning("The model's loss is not finite before training, so no fast path can be verified.")
        else:
            attempt("the chunked output head", True, head="chunked")
            attempt("fused LoRA", may_fuse_lora and fusable_layers(model), fused_lora=True)
            attempt("fused norms", wishes.fused_norms and fusable_norms(model), fused_norms=True)
            attempt("oneDNN", wishes.matmul != "default", matmul=wishes.matmul)
            if attempt("packed micro-batches", True, layout="packed", attention=PACKED):
                attempt(f"{wishes.kernel} attention", wishes.kernel != "sdpa", kernel=wishes.kernel)
                attempt("shared prefixes", wishes.shared_prefixes, shares_prefixes=True)
                may_trim = last_feed_forward(model) is not None and not scorer.has_router_loss
                attempt("the last layer at targets", wishes.trimmed_last_layer and may_trim, trims_last_layer=True)
            else:
                attempt("padded micro-batches", True, layout="padded")
    scorer.take(path)


class _Probe:
    def __init__(
        self, scorer: Scorer, token_losses: TokenLosses, ids: Sequence[int], max_length: int, tolerance: float
    ) -> None:
        self._scorer, self._losses, self._tolerance = scorer, token_losses, tolerance
        rng = np.random.default_rng(0)
        lengths = [min(length, max_length) for length in (*_LENGTHS, _LENGTHS[0])]
        *self._segments, self._substitute = (Segment(rng.choice(ids, n), rng.choice(ids, n)) for n in lengths)
        for kin, shared in zip(self._segments, _SHARED, strict=False):
            kin.tokens[:shared] = self._segments[-1].tokens[:shared]
        self._segments[-1].labels[1:_UNLABELLED] = NO_LOSS
        if not scorer.take(ComputePath("alone", "eager", "plain")):
            scorer.take(ComputePath("alone", scorer.own_attention, "plain"))
        self.plain = token_losses(self._segments)

    def passes(self, name: str, path: ComputePath) -> bool:
        try:
            fault = self._fault_of(path)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model can object to an unfamiliar call in any way
            fault = first_line(error)
        if fault is not None:
            log.info("Not using %s: %s.", name, fault)
        return fault is None

    def _fault_of(self, path: ComputePath) -> str | None:
        if not self._scorer.take(path):
            return "the model has no attention hook"
        if path.head == "chunked" and isinstance(self._scorer.model.get_output_embeddings(), BaseTunerLayer):
            return "the head has an adapter"
        losses = self._losses(self._segments)
        if path.shares_prefixes and not path.trims_last_layer and (fault := self._fault_of_sharing(losses)):
            return fault
        if path.layout == "packed" and not path.shares_prefixes:
            edited, others = self._losses([self._substitute, *self._segments[1:]]), slice(len(self._substitute), None)
            if not self._unmoved(edited[others], losses[others]):
                return "one example affects another"
        if not self._agree(losses, self.plain, self._tolerance):
            return "the loss differs from the plain model's"
        return None

    def _fault_of_sharing(self, losses: Tensor) -> str | None:
        """What a comparison of losses in evaluation mode would not show, or only faintly."""
        scorer = self._scorer
        if scorer.has_router_loss:
            return "the router's loss counts every token"
        with _with_dropout(scorer):
            if not self._unmoved(self._losses(self._segments), losses):
                return "dropout gives each example a prefix of its own"

        def crowd(model: nn.Module, arguments: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return arguments, inputs | {"position_ids": inputs["position_ids"] // 4}

        with scorer.model.register_forward_pre_hook(crowd, with_kwargs=True):
            if torch.equal(self._losses(self._segments), losses):
                return "the model takes no notice of the positions that it is given"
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
def _with_dropout(scorer: Scorer) -> Iterator[None]:
    """Whatever mode the caller of the scorer asks for."""

    def wake(*_: object) -> None:
        scorer.model.train()

    try:
        with scorer.register_forward_pre_hook(wake):
            yield
    finally:
        scorer.model.train(scorer.training)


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
