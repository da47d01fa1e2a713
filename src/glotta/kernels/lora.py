"""A frozen linear layer and its LoRA update as one function.

Shapes: T tokens, I inputs, O outputs, R rank.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_lora(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None, a_RI: Tensor, b_OR: Tensor, scale: float) -> Tensor:
    return F.linear(x, weight_OI, bias_O) + F.linear(F.linear(x, a_RI), b_OR) * scale


def fused_lora(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None, a_RI: Tensor, b_OR: Tensor, scale: float) -> Tensor:
    """Computes in the frozen weight's type. The update is accumulated into the layer's own output and gradient."""
    dtype = weight_OI.dtype
    with torch.autocast(x.device.type, enabled=False):
        y_TO = _Lora.apply(x.flatten(0, -2).to(dtype), weight_OI, bias_O, a_RI.to(dtype), b_OR.to(dtype), scale)
    return y_TO.unflatten(0, x.shape[:-1])


class _Lora(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor, b: Tensor, scale: float) -> Tensor:
        narrow_TR = (x @ a.T).mul_(scale)
        ctx.save_for_backward(x, weight, a, b, narrow_TR)
        ctx.scale = scale
        return F.linear(x, weight, bias).addmm_(narrow_TR, b.T)

    @staticmethod
    def backward(ctx: Any, grad_TO: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, a, b, narrow_TR = ctx.saved_tensors
        grad_narrow = (grad_TO @ b).mul_(ctx.scale)
        grad_x = (grad_TO @ weight).addmm_(grad_narrow, a) if ctx.needs_input_grad[0] else None
        return grad_x, None, None, grad_narrow.T @ x, (narrow_TR.T @ grad_TO).T, None
