"""Causal attention as plain matrix products, a block of queries at a time.

It skips more of the future than PyTorch's fused CPU kernel. Without AMX, that one is also slower in bf16 than in fp32.
Scores have the inputs' type. The backward pass computes them again.

Shapes: G key-value heads, R query heads for each, T queries, K keys, D head size.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from glotta.internals import pytorch

_BLOCK = 128  # queries. A block skips the keys that come after it, and its scores stay in the cache.


def blocked_attention(
    query_1HTD: Tensor,
    key_1GKD: Tensor,
    value_1GKD: Tensor,
    lengths: Sequence[int],
    key_lengths: Sequence[int],
    *,
    scale: float | None = None,
) -> Tensor:
    """Causal attention within each packed sequence, equal to `packed_attention(causal=True)`. Returns (1, T, H, D)."""
    scale = query_1HTD.shape[-1] ** -0.5 if scale is None else scale
    query_GTRD = query_1HTD[0].unflatten(0, (key_1GKD.shape[1], -1)).transpose(1, 2)
    key_GKD = key_1GKD[0] if key_1GKD.dtype == torch.float32 else _from_first_key(key_1GKD[0], key_lengths)
    tensors = (tensor.contiguous() for tensor in (query_GTRD, key_GKD, value_1GKD[0]))
    output_GTRD = _Attention.apply(*tensors, list(_blocks(lengths, key_lengths)), scale)
    return output_GTRD.transpose(0, 1).flatten(1, 2)[None]


def _from_first_key(key_GKD: Tensor, key_lengths: Sequence[int]) -> Tensor:
    """Subtract each sequence's first key from all its keys, to keep the scores accurate in half precision.

    A softmax ignores what all its keys have in common, such as Qwen2's large bias, which would round scores away.
    """
    firsts = [keys[:, :1].expand_as(keys) for keys in key_GKD.detach().split(list(key_lengths), dim=1)]
    return key_GKD - torch.cat(firsts, dim=1)


def _blocks(lengths: Sequence[int], key_lengths: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """For each block, a slice of queries and the slice of keys that they see, through the last query's own."""
    first_query = first_key = 0
    for length, key_length in zip(lengths, key_lengths, strict=True):
        count = -(-length // _BLOCK)
        for start, stop in pairwise(length * block // count for block in range(count + 1)):
            seen = key_length - length + stop
            yield slice(first_query + start, first_query + stop), slice(first_key, first_key + seen)
        first_query, first_key = first_query + length, first_key + key_length


def _weights(query_GTRD: Tensor, key_GKD: Tensor, future: Tensor, scale: float) -> Tensor:
    """One block's causal attention probabilities. Returns (G, T * R, K)."""
    count = query_GTRD.shape[1]
    scores = torch.baddbmm(future[0, 0], query_GTRD.flatten(1, 2), key_GKD.mT, beta=0, alpha=scale)
    scores.unflatten(1, (count, -1))[..., -count:] += future[:count, None, :count]
    return torch.softmax(scores, dim=-1, out=scores)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[tuple[slice, slice]], scale: float
    ) -> Tensor:
        future = query.new_full((_BLOCK, _BLOCK), -torch.inf).triu_(1)
        output = query.new_empty(*query.shape[:-1], value.shape[-1])
        for rows, seen in blocks:
            weights = _weights(query[:, rows], key[:, seen], future, scale)
            output[:, rows].flatten(1, 2).copy_(torch.bmm(weights, value[:, seen]))
        ctx.save_for_backward(query, key, value, future)
        ctx.blocks, ctx.scale = blocks, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value, future), grad = ctx.saved_tensors, grad.contiguous()
        grad_query = torch.empty_like(query)
        grad_key, grad_value = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (key, value))
        for rows, seen in ctx.blocks:
            queries, keys, upstream = query[:, rows].contiguous(), key[:, seen].contiguous(), grad[:, rows].contiguous()
            weights, upstream = _weights(queries, keys, future, ctx.scale), upstream.flatten(1, 2)
            grad_scores = pytorch.softmax_backward(upstream @ value[:, seen].mT, weights)
            grad_query[:, rows].flatten(1, 2).copy_(grad_scores @ keys)
            grad_key[:, seen] += grad_scores.mT @ queries.flatten(1, 2)
            grad_value[:, seen] += weights.mT @ upstream
        return grad_query.mul_(ctx.scale), grad_key.mul_(ctx.scale), grad_value, None, None
