"""Bringing the singular values of matrices near 1, by the Newton-Schulz iteration of Muon (Jordan et al., 2024)."""

import torch
from torch import Tensor

# The quintic A x + B x^3 + C x^5 is steep at 0, and leaves singular values between about 0.7 and 1.2.
_A = 3.4445
_B = -4.7750
_C = 2.0315
_ITERATIONS = 5


def plain_orthogonalized(matrices: Tensor) -> Tensor:
    """The reference for `orthogonalized`: it applies the quintic to the singular values from an SVD."""
    left, values, right = torch.linalg.svd(_normalized(matrices), full_matrices=False)
    for _ in range(_ITERATIONS):
        values = _A * values + _B * values**3 + _C * values**5
    return left * values[:, None] @ right


def orthogonalized(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Approximately orthogonalize each matrix of a stack. Computes and returns in `dtype`."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, dtype).mT
    x = _normalized(matrices).to(dtype)
    if dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1]:
        return _factor(x @ x.mT) @ x
    for _ in range(_ITERATIONS):
        x = _polynomial(x @ x.mT) @ x
    return x


def _factor(gram: Tensor) -> Tensor:
    """The product of every iteration's factor, from the Gram matrix alone. In half precision, this would diverge."""
    factor = step = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = step @ gram @ step
        step = _polynomial(gram)
        factor = step @ factor
    return factor


def _polynomial(gram: Tensor) -> Tensor:
    result = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    result.diagonal(dim1=1, dim2=2).add_(_A)
    return result


def _normalized(matrices: Tensor) -> Tensor:
    return matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
