"""Frozen linear layers that read one input, and their LoRA updates, as one function.

For the backward pass it keeps the input once, and of each update only its narrow middle. Quantized weights are
dequantized once in each pass, and dropout's masks are kept as seeds or bits.

Shapes: T tokens, I inputs, O outputs, R rank.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.dropout import dropout_mask, new_masks
from glotta.kernels.frozen import Storage, dequantized
from glotta.kernels.matmul import BACKENDS
from glotta.kernels.tracing import opaque


class Projection(NamedTuple):
    """A frozen linear layer with its adapter."""

    stored: Sequence[Tensor]  # the frozen matrix, as its `Storage` has it
    bias_O: Tensor | None
    a_RI: Tensor
    b_OR: Tensor
    scale: float


def plain_lora(x: Tensor, projection: Projection, kept: Tensor | float = 1.0) -> Tensor:
    """The reference, for a dense matrix. `kept` is what dropout multiplies the adapter's input by."""
    (weight_OI,), bias_O, a_RI, b_OR, scale = projection
    return F.linear(x, weight_OI, bias_O) + F.linear(F.linear(x * kept, a_RI), b_OR) * scale


def fused_lora(
    x: Tensor,
    projections: Sequence[Projection],
    storage: Storage = "dense",
    dropout: float = 0.0,
    backend: str = "default",
) -> list[Tensor]:
    """`plain_lora` of each projection, computed in the type of `x`. Each has a dropout mask of its own."""
    stored, biases = [part for each in projections for part in each.stored], [each.bias_O for each in projections]
    settings = storage, [each.scale / (1 - dropout) for each in projections], dropout, backend
    adapters = [each.a_RI for each in projections] + [each.b_OR for each in projections]
    with torch.autocast(x.device.type, enabled=False):
        outputs = _Lora.apply(x.flatten(0, -2).contiguous(), stored, biases, settings, *adapters)
    return [y.unflatten(0, x.shape[:-1]) for y in outputs]


class _Lora(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, stored: list[Tensor], biases: list[Tensor | None], settings: tuple, *adapters: Tensor
    ) -> tuple[Tensor, ...]:
        masks = new_masks(len(biases), x, settings[2]) if settings[2] else None
        narrow_TR, *outputs = _forward(x, stored, biases, adapters, masks, *settings)
        ctx.save_for_backward(x, narrow_TR, masks, *adapters, *stored)
        ctx.settings = settings
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads_TO: Tensor) -> tuple[Tensor | None, ...]:
        (x, narrow_TR, masks, *rest), count, for_x = ctx.saved_tensors, 2 * len(grads_TO), ctx.needs_input_grad[0]
        found = _backward(grads_TO, x, narrow_TR, rest[count:], rest[:count], masks, for_x, *ctx.settings)
        return found[count] if for_x else None, None, None, None, *found[:count]


def _shapes_forward(x: Tensor, _stored: Any, biases: Any, adapters: Sequence[Tensor], *_: Any) -> list[Tensor]:
    bs = adapters[len(biases) :]
    return [x.new_empty(x.shape[0], width) for width in (sum(b.shape[1] for b in bs), *(b.shape[0] for b in bs))]


@opaque("lora_forward", _shapes_forward)
def _forward(
    x_TI: Tensor,
    stored: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    adapters: Sequence[Tensor],
    masks: Tensor | None,
    storage: str,
    scales: Sequence[float],
    rate: float,
    backend: str,
) -> list[Tensor]:
    """The middles of all updates side by side, and then each projection's output."""
    a_RI, bs, ranks = _cast(adapters, x_TI.dtype)
    if masks is None:
        narrow_TR = x_TI @ a_RI.T
    else:
        dropped = (dropout_mask(x_TI, packed, rate).mul_(x_TI) for packed in masks)
        narrow_TR = torch.cat([x @ a.T for x, a in zip(dropped, a_RI.split(ranks), strict=True)], dim=1)
    outputs, weights = [], _weights(storage, stored, bs, x_TI)
    for bias, narrow, b, scale in zip(biases, narrow_TR.split(ranks, dim=1), bs, scales, strict=True):
        y = BACKENDS[backend](x_TI, next(weights).T).addmm_(narrow, b.T, alpha=scale)
        outputs.append(y if bias is None else y.add_(bias))
    return [narrow_TR, *outputs]


def _shapes_backward(
    _grads: Any, x: Tensor, _narrow: Any, _stored: Any, adapters: Sequence[Tensor], _masks: Any, for_x: bool, *_: Any
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in ([*adapters, x] if for_x else adapters)]


@opaque("lora_backward", _shapes_backward)
def _backward(
    grads_TO: Sequence[Tensor],
    x_TI: Tensor,
    narrow_TR: Tensor,
    stored: Sequence[Tensor],
    adapters: Sequence[Tensor],
    masks: Tensor | None,
    for_x: bool,
    storage: str,
    scales: Sequence[float],
    rate: float,
    backend: str,
) -> list[Tensor]:
    """The gradients of the adapters, and then that of the input if it is wanted."""
    a_RI, bs, ranks = _cast(adapters, x_TI.dtype)
    grad_x, grad_narrows, grad_bs, weights = None, [], [], _weights(storage, stored, bs, x_TI)
    for grad, narrow, b, scale in zip(grads_TO, narrow_TR.split(ranks, dim=1), bs, scales, strict=True):
        grad = grad.contiguous()
        grad_narrows.append((grad @ b).mul_(scale))
        grad_bs.append((narrow.T @ grad).mul_(scale).T)
        if for_x:
            grad_x = _plus_product(grad_x, grad, next(weights), backend)
    if masks is None:
        grad_narrow = torch.cat(grad_narrows, dim=1)
        grad_as = list((grad_narrow.T @ x_TI).split(ranks))
        if grad_x is not None:
            grad_x.addmm_(grad_narrow, a_RI)
    else:
        grad_as = []
        for packed, grad_narrow, a in zip(masks, grad_narrows, a_RI.split(ranks), strict=True):
            mask = dropout_mask(x_TI, packed, rate)
            if grad_x is not None:
                grad_x.addcmul_(grad_narrow @ a, mask)
            grad_as.append(grad_narrow.T @ mask.mul_(x_TI))
    found = [like.new_empty(like.shape).copy_(grad) for like, grad in zip(adapters, grad_as + grad_bs, strict=True)]
    return found if grad_x is None else [*found, grad_x]


def _cast(adapters: Sequence[Tensor], dtype: torch.dtype) -> tuple[Tensor, list[Tensor], list[int]]:
    """Every A as one matrix, each B, and the ranks."""
    a_RIs, b_ORs = adapters[: len(adapters) // 2], adapters[len(adapters) // 2 :]
    return torch.cat([*a_RIs]).to(dtype), [b.to(dtype) for b in b_ORs], [len(a) for a in a_RIs]


def _weights(storage: str, stored: Sequence[Tensor], bs: Sequence[Tensor], x_TI: Tensor) -> Iterator[Tensor]:
    """The frozen matrices, each dequantized only when its turn comes."""
    size = len(stored) // len(bs)
    for first, b in zip(range(0, len(stored), size), bs, strict=True):
        yield dequantized(storage, stored[first : first + size], (len(b), x_TI.shape[1]), x_TI.dtype)


def _plus_product(total: Tensor | None, left: Tensor, right: Tensor, backend: str) -> Tensor:
    if total is None:
        return BACKENDS[backend](left, right)
    return total.addmm_(left, right) if backend == "default" else total.add_(BACKENDS[backend](left, right))
