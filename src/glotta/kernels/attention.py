"""Attention inside each of several sequences that lie end to end in one row.

Shapes: H heads, G key-value heads, T tokens in the row, D head size.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

# Given a sequence's start and length: who may attend to whom in it, or None if nothing limits that but causality.
Pattern = Callable[[int, int], Tensor | None]


def packed_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    lengths: Sequence[int],
    *,
    causal: bool,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    pattern: Pattern | None = None,
) -> Tensor:
    """Returns (1, T, H, D). The cost is the sum of the squared lengths, not the square of their sum."""
    if query_1HTD.is_cuda:  # of its kernels, only flash attention takes grouped heads, and not in fp32 or with a mask
        groups = query_1HTD.shape[1] // key_1GTD.shape[1]
        key_1GTD, value_1GTD = key_1GTD.repeat_interleave(groups, dim=1), value_1GTD.repeat_interleave(groups, dim=1)
    # `split` has one backward for all its parts, where each slice would fill a gradient the size of the row.
    parts = (tensor.split(list(lengths), dim=2) for tensor in (query_1HTD, key_1GTD, value_1GTD))
    outputs = []
    for start, length, query, key, value in zip(accumulate(lengths, initial=0), lengths, *parts, strict=False):
        allowed = pattern(start, length) if pattern else None
        if softcap is None:
            output = F.scaled_dot_product_attention(
                query,
                key,
                value,
                attn_mask=allowed,
                dropout_p=dropout,
                is_causal=causal and allowed is None,
                scale=scale,
                enable_gqa=query.shape[1] != key.shape[1],
            )
        else:
            if allowed is None and causal:
                allowed = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
            output = plain_attention(query, key, value, allowed, scale=scale, dropout=dropout, softcap=softcap)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1)


def plain_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    allowed_TT: Tensor | None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """Returns (1, H, T, D)."""
    groups = query_1HTD.shape[1] // key_1GTD.shape[1]
    key, value = key_1GTD.repeat_interleave(groups, dim=1), value_1GTD.repeat_interleave(groups, dim=1)
    scores = query_1HTD @ key.mT * (query_1HTD.shape[-1] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if allowed_TT is not None:
        scores = scores.masked_fill(~allowed_TT, -torch.inf)
    weights = F.dropout(scores.softmax(dim=-1, dtype=torch.float32), dropout)
    return weights.to(value.dtype) @ value
