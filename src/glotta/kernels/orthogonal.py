"""Bringing the singular values of matrices near 1, by the Newton-Schulz iteration of Muon (Jordan et al., 2024)."""

import torch
from torch import Tensor

_A, _B, _C = 3.4445, -4.7750, 2.0315  # a quintic that is steep at 0, and leaves values between about 0.7 and 1.2
_ITERATIONS = 5


def plain_orthogonalized(matrices: Tensor) -> Tensor:
    left, values, right = torch.linalg.svd(_normalized(matrices), full_matrices=False)
    for _ in range(_ITERATIONS):
        values = _A * values + _B * values**3 + _C * values**5
    return left * values[:, None] @ right


def orthogonalized(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Of a stack of them, computed and returned in `dtype`."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, dtype).mT
    x = _normalized(matrices).to(dtype, memory_format=torch.contiguous_format)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


def _normalized(matrices: Tensor) -> Tensor:
    return matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
