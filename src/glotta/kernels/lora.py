"""A frozen linear layer and its LoRA update as one function.

Shapes: T tokens, I inputs, O outputs, R rank.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.matmul import Multiply
from glotta.kernels.tracing import unaliased


def plain_lora(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None, a_RI: Tensor, b_OR: Tensor, scale: float) -> Tensor:
    return F.linear(x, weight_OI, bias_O) + F.linear(F.linear(x, a_RI), b_OR) * scale


def fused_lora(
    x: Tensor,
    weight_OI: Tensor,
    bias_O: Tensor | None,
    a_RI: Tensor,
    b_OR: Tensor,
    scale: float,
    multiply: Multiply = torch.mm,
) -> Tensor:
    """`plain_lora` as one autograd function, computed in the frozen weight's dtype.

    The update is accumulated into the layer's own output and gradient.
    """
    x_TI, a_RI, b_OR = (tensor.to(weight_OI.dtype) for tensor in (x.flatten(0, -2).contiguous(), a_RI, b_OR))
    with torch.autocast(x.device.type, enabled=False):
        return _Lora.apply(x_TI, weight_OI, bias_O, a_RI, b_OR, scale, multiply).unflatten(0, x.shape[:-1])


class _Lora(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor, b: Tensor, scale: float, multiply: Multiply
    ) -> Tensor:
        narrow_TR = (x @ a.T).mul_(scale)
        ctx.save_for_backward(x, weight, a, b, narrow_TR)
        ctx.scale, ctx.multiply = scale, multiply
        y = multiply(x, weight.T).addmm_(narrow_TR, b.T)
        return unaliased(y if bias is None else y.add_(bias))

    @staticmethod
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, a, b, narrow_TR), grad_TO = ctx.saved_tensors, grad_TO.contiguous()
        grad_narrow = (grad_TO @ b).mul_(ctx.scale)
        grad_x = ctx.multiply(grad_TO, weight).addmm_(grad_narrow, a) if ctx.needs_input_grad[0] else None
        return grad_x, None, None, grad_narrow.T @ x, (narrow_TR.T @ grad_TO).T, None, None
