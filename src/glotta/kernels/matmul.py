"""Matrix products through either of the two libraries that PyTorch carries for a CPU.

Its fp32 products go to MKL, which leaves much of an AMD processor idle. oneDNN takes no notice of the maker.

Shapes: T tokens, I inputs, O outputs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from glotta.internals import pytorch
from glotta.kernels.tracing import unaliased

Multiply = Callable[[Tensor, Tensor], Tensor]

NARROWEST = 64  # with a side shorter than this, oneDNN's set-up costs more than it gains


def onednn_mm(left: Tensor, right: Tensor) -> Tensor:
    """`torch.mm` for fp32, without a gradient."""
    if min(*left.shape, right.shape[1]) < NARROWEST:
        return torch.mm(left, right)
    if not left.is_contiguous() and len(left) > right.shape[1]:  # it copies `left` into rows, so give it the smaller
        return _onednn_linear(right.T, left).T
    return _onednn_linear(left, right.T)


BACKENDS: dict[str, Multiply] = {"default": torch.mm, "onednn": onednn_mm}


def linear(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None, multiply: Multiply) -> Tensor:
    """`F.linear`, with `multiply` for the matrix products of both the forward and the backward pass."""
    return _Linear.apply(x.flatten(0, -2), weight_OI, bias_O, multiply).unflatten(0, x.shape[:-1])


@torch.library.custom_op("glotta::onednn_linear", mutates_args=())
def _onednn_linear(x_TI: Tensor, weight_OI: Tensor) -> Tensor:
    """`x_TI @ weight_OI.T` through oneDNN.

    It is a custom operator, so that `torch.compile` calls it as it is and does not change the weight's layout.
    """
    weight_OI = weight_OI if weight_OI.T.is_contiguous() else weight_OI.contiguous()
    return pytorch.onednn_linear(x_TI, weight_OI)


@_onednn_linear.register_fake
def _(x_TI: Tensor, weight_OI: Tensor) -> Tensor:
    return x_TI.new_empty(x_TI.shape[0], weight_OI.shape[0])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, multiply: Multiply) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.multiply = multiply
        y = multiply(x.contiguous(), weight.T)
        return unaliased(y if bias is None else y.add_(bias))

    @staticmethod
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad_TO = ctx.saved_tensors, grad_TO.contiguous()
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            ctx.multiply(grad_TO, weight) if for_x else None,
            ctx.multiply(grad_TO.T, x) if for_weight else None,
            grad_TO.sum(0) if for_bias else None,
            None,
        )
