"""Codes for new tokens, from a low-rank factorization of the corpus's bigram counts.

Rows blended from a few dozen letters are nearly alike, and a short training meets a rare token too seldom to set it
apart. Counting pairs sees the whole corpus in a second.

Shapes: V tokens that occur, N new tokens, R length of a code.
"""

import numpy as np
import torch
from torch import Tensor

_SMOOTHING = 0.3  # added to the expected count of a pair, so that a single chance meeting says little
_SPARE_RANK = 16  # oversampling for the randomized SVD


def cooccurrence_codes(text: np.ndarray, ids: list[int], length: int) -> tuple[Tensor, Tensor]:
    """For each of `ids`, a code of what follows it in `text` and a code of what precedes it, both of a norm near 1."""
    tokens, numbers = np.unique(np.concatenate([text, ids]), return_inverse=True)
    numbers, wanted = torch.from_numpy(numbers).split([len(text), len(ids)])
    counts_V = numbers.bincount(minlength=len(tokens)) + 1.0
    pairs, met = (numbers[:-1] * len(tokens) + numbers[1:]).unique(return_counts=True)
    left, right = pairs // len(tokens), pairs % len(tokens)

    surprise = torch.log1p(met / (counts_V[left] * counts_V[right] / len(text) + _SMOOTHING))
    weights_V = counts_V**0.25  # common tokens are fitted more closely
    weighted = surprise * weights_V[left] * weights_V[right]
    matrix_VV = torch.sparse_coo_tensor(torch.stack([left, right]), weighted, (len(tokens),) * 2, check_invariants=True)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        follows, strengths, precedes = torch.svd_lowrank(matrix_VV, min(length + _SPARE_RANK, len(tokens)), niter=4)

    def code(factor: Tensor) -> Tensor:
        code_NR, shares_N = (factor * strengths / weights_V[:, None])[wanted, :length], counts_V[wanted]
        shares_N = shares_N / shares_N.sum()
        code_NR = code_NR - shares_N @ code_NR
        return code_NR / (shares_N @ code_NR.square().sum(1)).sqrt().clamp(min=1e-6)

    return code(follows), code(precedes)
