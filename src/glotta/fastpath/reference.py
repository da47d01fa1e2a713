"""The plain model's loss and gradients in fp32, which the probe compares each fast path with.

A path is first run in fp32 too, where any fault stands out, and then in the job's own precision. In either, it may
stray from the reference about as far as rounding makes the plain model stray.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from glotta.console import log
from glotta.data import Segment
from glotta.errors import first_line
from glotta.fastpath.casting import computing_in_fp32
from glotta.fastpath.scorer import ComputePath, Scorer
from glotta.model import layers_of

TokenLosses = Callable[[Sequence[Segment]], Tensor]
Trial = Callable[[], AbstractContextManager[TokenLosses]]  # spans a forward pass and perhaps its backward pass
FromMain = Callable[[Callable[[], Any]], Any]  # gives every process the main one's result


class _Errors(NamedTuple):
    loss: float  # as a share of the spread of the losses. A wrong position or a missing term gives tens of percent.
    gradient: float  # as a share of its size, in the tensor where that is largest

    def beyond(self, limits: Sequence[float]) -> list[str]:
        return [name for name, error, limit in zip(self._fields, self, limits, strict=True) if not error <= limit]


class _Outcome(NamedTuple):
    losses: Tensor
    gradients: list[Tensor]


_EXACT = _Errors(1e-3, 1e-2)  # the errors allowed in fp32
_ROUNDED = _Errors(0.15, 0.3)  # and at the job's own precision
_TIMES_THE_PLAIN_ERROR = 3  # a path may also be off by this multiple of the plain model's own rounding error
_DRAWS = 3  # tries with different rounding, before a path fails
_NEGLIGIBLE_GRADIENT = 0.01  # of the largest. A key's bias has none but for rounding.
_SAMPLED_FROM_A_GRADIENT = 1 << 16
_TOKEN_CLASSES = 64  # rows in the table that perturbs the embeddings


class Reference:
    """The plain model's results on some segments, for comparing other paths with.

    If gradients are enabled, they are compared too: that of the embedding's output and, unless they are sharded, those
    of the weights.
    """

    def __init__(self, scorer: Scorer, trial: Trial, segments: Sequence[Segment], from_main: FromMain | None) -> None:
        self._scorer, self._trial, self._segments = scorer, trial, segments
        self._from_main = from_main
        self._weights = [] if from_main else _sampled_weights(scorer.model)
        self._plain = ComputePath("alone", "eager", "plain")
        if not scorer.take(self._plain):
            self._plain = replace(self._plain, attention=scorer.own_attention)
        exact = self._plain_in_fp32()
        self._expected, self.is_fp32 = exact or self.outcome_of(self._plain), exact is not None
        self.is_finite = bool(self._expected.losses.isfinite().all())
        self.spread = float((self._expected.losses - self._expected.losses.mean()).norm())
        self._errors_of = cache(self._agreed_errors)

    def difference(self, path: ComputePath) -> str | None:
        """How `path` differs from the reference, or None if it is within tolerance."""
        rounds_inputs = any(hasattr(module, "init_8bit_state") for module in self._scorer.modules())  # as int8 does
        if self.is_fp32:
            found = self._difference(path, _EXACT, in_fp32=True)
            if found or not (self._scorer.autocast or rounds_inputs):
                return found
        return self._difference(path, _ROUNDED, in_fp32=False)

    @contextmanager
    def taking(self, path: ComputePath, *, in_fp32: bool) -> Iterator[None]:
        """Switch the scorer to `path`. With `in_fp32`, the model computes in fp32 within the block."""
        scorer = self._scorer
        with ExitStack() as stack:
            if in_fp32:  # flash attention has no fp32, and the loss is not worth compiling twice
                path = replace(path, kernel="efficient" if path.kernel == "flash" else path.kernel, compiled_head=False)
                stack.enter_context(computing_in_fp32(scorer.model))
                stack.callback(setattr, scorer, "autocast", scorer.autocast)
                scorer.autocast = None
            scorer.take(path)
            yield

    @torch.no_grad()
    def losses_of(self, segments: Sequence[Segment]) -> Tensor:
        """The loss of each target, on the scorer's current path."""
        with self._trial() as token_losses:
            return token_losses(segments)

    def outcome_of(self, path: ComputePath, *, in_fp32: bool = False, draw: int = 0) -> _Outcome:
        """The losses and sampled gradients on `path`.

        A `draw` other than 0 perturbs the embeddings by their last bit, so that everything after them rounds
        differently.
        """
        scorer = self._scorer
        with self.taking(path, in_fp32=in_fp32), self._trial() as token_losses:
            size = torch.finfo(scorer.autocast or torch.float32).eps if draw else 0.0
            with _nudged_embeddings(scorer.model, size, draw) as nudge:
                losses = token_losses(self._segments)
            if not torch.is_grad_enabled():
                return _Outcome(losses, [])
            upstream = torch.linspace(0.5, 1.5, len(losses), device=losses.device)
            gradients = torch.autograd.grad(losses, [*nudge, *self._weights], upstream, materialize_grads=True)
        return _Outcome(losses.detach(), [_sample_of(gradient) for gradient in gradients])

    def _plain_in_fp32(self) -> _Outcome | None:
        try:
            return self.outcome_of(self._plain, in_fp32=True)
        except Exception as error:  # a model may insist on its own type, or a widened layer may not fit
            log.info("The fast paths are compared with the plain model as it is, not in fp32: %s", first_line(error))
            return None

    @cached_property
    def _yardstick(self) -> ComputePath:
        """The path whose rounding error sets the tolerance.

        It has the model's own attention, which rounds as fused kernels do, unless that omits something such as a soft
        cap.
        """
        own = replace(self._plain, attention=self._scorer.own_attention)
        return own if self._errors_of(own, self.is_fp32, 0).loss <= _EXACT.loss else self._plain

    def _difference(self, path: ComputePath, usual: _Errors, *, in_fp32: bool) -> str | None:
        """Compare `path` with the reference over several draws, and say what differs if it fails them all.

        Large attention scores magnify rounding, and rounding may send a token to another expert. Only a real fault
        shows in every draw.
        """
        limits = list(usual)
        for draw in range(_DRAWS):
            errors = self._errors_of(path, in_fp32, draw)
            if errors.beyond(limits):
                plain = np.array(self._errors_of(self._yardstick, in_fp32, draw + 1))
                limits = np.maximum(limits, _TIMES_THE_PLAIN_ERROR * np.where(np.isfinite(plain), plain, 0)).tolist()
            if not errors.beyond(limits):
                return None
        return f"the {errors.beyond(limits)[0]} differs from the plain model's"

    def _agreed_errors(self, path: ComputePath, in_fp32: bool, draw: int) -> _Errors:
        own = self._measure(path, in_fp32, draw)
        return self._from_main(lambda: own) if self._from_main else own

    def _measure(self, path: ComputePath, in_fp32: bool, draw: int) -> _Errors:
        found, (losses, gradients) = self.outcome_of(path, in_fp32=in_fp32, draw=draw), self._expected
        loss_error = float((found.losses - losses).norm()) / (self.spread + 0.01)
        if not gradients:
            return _Errors(loss_error, 0.0)
        sizes = torch.stack([gradient.norm() for gradient in gradients])
        errors = torch.stack([(ours - theirs).norm() for ours, theirs in zip(found.gradients, gradients, strict=True)])
        return _Errors(loss_error, float((errors / (sizes + _NEGLIGIBLE_GRADIENT * sizes.max() + 1e-12)).max()))


def _sampled_weights(model: nn.Module) -> list[Tensor]:
    """The trained weights whose gradients are compared: all but those of the layers between the first and the last."""
    between = {weight for layer in layers_of(model)[1:-1] for weight in layer.parameters()}
    return [weight for weight in model.parameters() if weight.requires_grad and weight not in between]


def _sample_of(gradient: Tensor) -> Tensor:
    stride = gradient.numel() // _SAMPLED_FROM_A_GRADIENT | 1  # odd, so as not to stay in a few columns
    return gradient.flatten()[::stride].to(torch.float32, copy=True)


@contextmanager
def _nudged_embeddings(model: nn.Module, size: float, seed: int) -> Iterator[list[Tensor]]:
    """Multiply the embeddings by a small table of values near 1, and yield a list that will hold the table.

    The table's gradient is the same in every layout of the tokens.
    """
    table: list[Tensor] = []

    def nudge(module: nn.Module, arguments: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        if not table:
            noise = torch.randn(_TOKEN_CLASSES, rows.shape[-1], generator=torch.Generator().manual_seed(seed))
            table.append((1 + size * noise).to(rows.device).requires_grad_())
        return (rows * table[0][arguments[0] % _TOKEN_CLASSES]).to(rows.dtype)

    with model.get_input_embeddings().register_forward_hook(nudge):  # type: ignore[operator]
        yield table
