"""Tries each fast path on the user's own model, and keeps those that give the plain model's loss and gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from glotta.console import log
from glotta.data import NO_LOSS, Segment
from glotta.errors import first_line
from glotta.fastpath.casting import trained_experts
from glotta.fastpath.fusing import fusable_norms
from glotta.fastpath.last_layer import last_feed_forward
from glotta.fastpath.lora import fusable_layers
from glotta.fastpath.packing import PACKED, Kernel
from glotta.fastpath.recurrent import mixers_of
from glotta.fastpath.reference import FromMain, Reference, Trial
from glotta.fastpath.scorer import ComputePath, Scorer
from glotta.fastpath.token_rows import layers_with_rows
from glotta.model import without_outliers
from glotta.tokenizer import Encoder

_LENGTHS = (13, 5, 22)  # of the probe's segments
_SHARED = (7, 4)  # the others begin with this many tokens of the last, as a system prompt and then a question would
_UNLABELLED = 5  # the longest segment has no targets from position 1 up to this one
_VOCABULARY = 4096  # the probe's tokens have ids below this
_APART_AMONG_EXPERTS = 1e-4  # how far one example may move another's losses, as a share of their spread


@dataclass(frozen=True)
class Wishes:
    """The fast paths to try, which suit the job and the machine. The probe checks each against the model."""

    matmul: str = "default"
    kernels: tuple[Kernel, ...] = ()  # the first that passes is taken
    fused_lora: bool = False
    fused_norms: bool = False
    compiled_head: bool = False
    mixers_apart: bool = False
    shared_prefixes: bool = False
    shared_dropout: bool = True  # one mask over such a prefix. Not if a loss compares sequences that share it
    trimmed_last_layer: bool = False


def probe_ids(encoder: Encoder) -> list[int]:
    """Ordinary tokens to probe with."""
    return [id_ for id_ in range(min(encoder.size, _VOCABULARY)) if id_ not in encoder.added]


def choose_path(
    scorer: Scorer,
    ids: Sequence[int],
    max_length: int,
    wishes: Wishes,
    *,
    trial: Trial | None = None,
    from_main: FromMain | None = None,
) -> None:
    """Leaves the scorer on the fastest path that passes. `ids` are tokens to probe with.

    Gradients are compared unless they are disabled. `trial` calls the scorer in evaluation mode, through whatever
    wraps it. `from_main` is for sharded weights: all processes then go by the measurements of one, and only the
    gradient that reaches the embedding is compared.
    """
    path = ComputePath("alone", scorer.own_attention, "plain")
    trial = trial or (lambda: nullcontext(partial(scorer, summed=False)))
    with _adapters_visible(scorer.model), without_outliers(scorer.model):
        probe = _Probe(scorer, trial, ids, max_length, from_main, shares_dropout=wishes.shared_dropout)
        if probe.reference.is_finite:
            path = _fastest(probe, path, _shortcuts(scorer, wishes), wishes)
        else:
            log.warning("The model's loss is not finite before training, so no fast path can be verified.")
    scorer.take(path)


def _shortcuts(scorer: Scorer, wishes: Wishes) -> dict[str, dict[str, Any]]:
    """The wanted fast paths that do not depend on the layout: each one's name, and the fields that it sets."""
    model = scorer.model
    offered: list[tuple[str, dict[str, Any], object]] = [
        ("the chunked output head", {"head": "chunked"}, True),
        ("the compiled loss", {"compiled_head": True}, wishes.compiled_head),
        ("fused LoRA", {"fused_lora": True}, wishes.fused_lora and fusable_layers(model)),
        ("token rows apart", {"rows_apart": True}, wishes.fused_lora and layers_with_rows(model)),
        ("fused norms", {"fused_norms": True}, wishes.fused_norms and fusable_norms(model)),
        ("experts in half precision", {"autocast_experts": True}, scorer.autocast and trained_experts(model)),
        ("oneDNN", {"matmul": wishes.matmul}, wishes.matmul != "default"),
    ]
    return {name: change for name, change, is_wanted in offered if is_wanted}


def _fastest(probe: "_Probe", path: ComputePath, shortcuts: dict[str, dict[str, Any]], wishes: Wishes) -> ComputePath:
    """`path` with every fast path that passes. All are tried together first, and one by one if that fails."""

    def attempt(name: str, **change: Any) -> bool:
        nonlocal path
        if (fault := probe.fault_of(replace(path, **change))) is None:
            path = replace(path, **change)
        else:
            log.info("Not using %s: %s.", name, fault)
        return fault is None

    scorer = probe.scorer
    trims = wishes.trimmed_last_layer and last_feed_forward(scorer.model) is not None and not scorer.has_router_loss
    mixers_apart = wishes.mixers_apart and bool(mixers_of(scorer.model))
    packing: dict[str, Any] = {"layout": "packed", "attention": PACKED, "mixers_apart": mixers_apart}
    packed = replace(path, **packing, kernel=(*wishes.kernels, "sdpa")[0], trims_last_layer=trims)
    everything = reduce(lambda path, change: replace(path, **change), shortcuts.values(), packed)
    if probe.fault_of(everything) is None:  # as for most models, which spares trying each by itself
        path = everything
    else:
        for name, change in shortcuts.items():
            if path.head == "chunked" or "compiled_head" not in change:
                attempt(name, **change)
        if not attempt("packed micro-batches", **packing):
            attempt("padded micro-batches", layout="padded")
            return path
        any(attempt(f"{kernel} attention", kernel=kernel) for kernel in wishes.kernels)
        if trims:
            attempt("the last layer at targets", trims_last_layer=True)
    if wishes.shared_prefixes:
        attempt("shared prefixes", shares_prefixes=True)
    return path


class _Probe:
    """Checks compute paths against the reference, on a few short random segments."""

    def __init__(
        self,
        scorer: Scorer,
        trial: Trial,
        ids: Sequence[int],
        max_length: int,
        from_main: FromMain | None,
        *,
        shares_dropout: bool,
    ) -> None:
        self.scorer, self._shares_dropout = scorer, shares_dropout
        self._has_experts = any("expert" in name for name, _ in scorer.named_modules())
        rng = np.random.default_rng(0)
        lengths = [min(length, max_length) for length in (*_LENGTHS, _LENGTHS[0])]
        *self._segments, self._substitute = (Segment(rng.choice(ids, n), rng.choice(ids, n)) for n in lengths)
        for kin, shared in zip(self._segments, _SHARED, strict=False):
            kin.tokens[:shared] = self._segments[-1].tokens[:shared]
        self._segments[-1].labels[1:_UNLABELLED] = NO_LOSS
        self.reference = Reference(scorer, trial, self._segments, from_main)

    def fault_of(self, path: ComputePath) -> str | None:
        """Why `path` cannot be used, or None if it passes."""
        try:
            return self._fault_of_structure(path) or self.reference.difference(path)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model can object to an unfamiliar call in any way
            return first_line(error)

    def _fault_of_structure(self, path: ComputePath) -> str | None:
        """Find a fault, such as a leak between examples, that comparing with the reference would hardly show."""
        if not self.scorer.take(path):
            return "the model has no attention hook"
        if path.head == "chunked" and isinstance(self.scorer.model.get_output_embeddings(), BaseTunerLayer):
            return "the head has an adapter"
        if path.layout != "packed":
            return None
        if path.shares_prefixes:
            with self.reference.taking(path, in_fp32=self.reference.is_fp32):
                return self._fault_of_sharing()
        edited, others = [self._substitute, *self._segments[1:]], slice(len(self._substitute), None)
        with self.reference.taking(path, in_fp32=self._has_experts and self.reference.is_fp32):
            if not self._unmoved(*(self.reference.losses_of(each)[others] for each in (edited, self._segments))):
                return "one example affects another"
        if path.kernel == "flash" and torch.is_grad_enabled():  # with dropout, it is another operator, which may fail
            with _with_dropout(self.scorer):
                self.reference.outcome_of(path)
        return None

    def _fault_of_sharing(self) -> str | None:
        scorer, losses_now = self.scorer, partial(self.reference.losses_of, self._segments)
        if scorer.has_router_loss:
            return "the router's loss counts every token"
        if scorer.path.mixers_apart:
            return "its recurrent layers read each example's prefix again"
        losses = losses_now()
        if not self._shares_dropout:
            with _with_dropout(scorer):
                if not self._unmoved(losses_now(), losses):
                    return "dropout gives each answer of a pair a prompt of its own"

        def crowd(model: nn.Module, arguments: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return arguments, inputs | {"position_ids": inputs["position_ids"] // 4}

        with scorer.model.register_forward_pre_hook(crowd, with_kwargs=True):
            if torch.equal(losses_now(), losses):
                return "the model takes no notice of the positions that it is given"
        return None

    def _unmoved(self, found: Tensor, expected: Tensor) -> bool:
        """Whether two sets of losses are equal: bit for bit, since a leak that is faint at first grows in training.

        Editing one example leaves every shape, and so all rounding, as it was, unless it changes what experts get.
        """
        if self._has_experts:
            return bool((found - expected).norm() <= _APART_AMONG_EXPERTS * self.reference.spread + 1e-5)
        return torch.equal(found, expected)


@contextmanager
def _with_dropout(scorer: Scorer) -> Iterator[None]:
    """Force the model into training mode within the block, whatever mode the scorer's caller asks for."""

    def wake(*_: object) -> None:
        scorer.model.train()

    try:
        with scorer.register_forward_pre_hook(wake):
            yield
    finally:
        scorer.model.train(scorer.training)


@contextmanager
def _adapters_visible(model: nn.Module) -> Iterator[None]:
    """Fill all-zero LoRA B matrices with noise within the block.

    A new adapter is zero, so a path that left it out would otherwise pass.
    """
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
