"""Tries each fast path on the user's own model before training, and keeps those that give the plain model's loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from glotta.console import log
from glotta.data.example import Segment
from glotta.errors import first_line
from glotta.model.packing import PACKED
from glotta.model.scorer import ComputePath, Scorer

TokenLosses = Callable[[Sequence[Segment]], Tensor]

_LENGTHS = (13, 5, 22)
# As shares of the spread of the losses. A leak or a wrong position moves them by tens of percent.
_EXACT = {"equal": 1e-3, "apart": 1e-3}
_ROUNDED = {"equal": 0.15, "apart": 0.03}


def choose_path(
    scorer: Scorer, token_losses: TokenLosses, ids: Sequence[int], max_length: int, *, exact: bool
) -> ComputePath:
    """Leaves the scorer on the fastest path that passes. `ids` are tokens to probe with; `exact` means fp32.

    `token_losses` calls the scorer in evaluation mode, through whatever wraps it.
    """
    rng = np.random.default_rng(0)
    lengths = [min(length, max_length) for length in (*_LENGTHS, _LENGTHS[0])]
    *segments, substitute = (Segment(rng.choice(ids, length), rng.choice(ids, length)) for length in lengths)
    tolerance = _EXACT if exact else _ROUNDED

    own = ComputePath("alone", scorer.own_attention, "plain")
    if not scorer.take(replace(own, attention="eager")):
        scorer.take(own)
    plain = token_losses(segments)

    def differs(found: Tensor, expected: Tensor, test: str) -> bool:
        return not (found - expected).norm() <= tolerance[test] * (plain - plain.mean()).norm() + 1e-5

    def fault_of(path: ComputePath) -> str | None:
        try:
            if not scorer.take(path):
                return "the model has no attention hook"
            losses = token_losses(segments)
            if path.layout != "alone":
                others = slice(len(substitute), None)
                if differs(token_losses([substitute, *segments[1:]])[others], losses[others], "apart"):
                    return "one example affects another"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model can object to an unfamiliar call in any way
            return first_line(error)
        return "the loss differs from the plain model's" if differs(losses, plain, "equal") else None

    if not plain.isfinite().all():
        log.warning("The model's loss is not finite before training, so no fast path can be verified.")
        scorer.take(own)
        return own

    path = replace(own, head="chunked")
    has_adapter = isinstance(
        scorer.model.get_output_embeddings(), BaseTunerLayer
    )  # it is zero now, so no probe sees it
    if fault := "the head has an adapter" if has_adapter else fault_of(path):
        log.info("Not using the chunked output head: %s.", fault)
        path = own
    for faster in (replace(path, layout="packed", attention=PACKED), replace(path, layout="padded")):
        if not (fault := fault_of(faster)):
            return faster
        log.info("Not using %s micro-batches: %s.", faster.layout, fault)
    scorer.take(path)
    return path
