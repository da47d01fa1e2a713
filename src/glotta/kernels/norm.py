"""RMS normalization as one function that keeps only its input for the backward pass. PyTorch's is for CUDA alone."""

from typing import Any

import torch
from torch import Tensor

from glotta.kernels.devices import is_cuda_like
from glotta.kernels.tracing import unaliased


def plain_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    exact = x.float()
    return weight * (exact * torch.rsqrt(exact.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


def fused_rms_norm(x: Tensor, weight: Tensor, eps: float, dtype: torch.dtype | None = None) -> Tensor:
    """The result has `dtype`, by default the wider of the input's and the weight's."""
    dtype = dtype or torch.promote_types(x.dtype, weight.dtype)
    if is_cuda_like(x.device) and x.dtype == weight.dtype:
        with torch.autocast(x.device.type, enabled=False):
            return torch.rms_norm(x, weight.shape, weight, eps)
    return _RmsNorm.apply(x, weight, eps, dtype)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        exact = x.float()
        factor = (torch.linalg.vector_norm(exact, dim=-1, keepdim=True).square() / x.shape[-1] + eps).rsqrt()
        ctx.save_for_backward(x, weight, factor)
        return unaliased((exact * factor).mul_(weight.float()).to(dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, factor = ctx.saved_tensors
        exact, grad, weight = x.float(), grad.float(), weight.float()
        products = (grad * exact).mul_(factor)
        along = (products @ weight)[..., None] * (factor / x.shape[-1])  # the part of the gradient that only rescales x
        grad_x = (grad * weight).addcmul_(exact, -along).mul_(factor).to(x.dtype)
        return grad_x, products.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None, None, None
