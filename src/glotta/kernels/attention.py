"""Attention inside each of several sequences that lie end to end in one row.

A sequence may have more keys than queries. Its queries are then its last positions, after a prefix that was computed
with another sequence.

Shapes: H heads, G key-value heads, T tokens in the row, K keys, D head size.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from glotta.internals import pytorch
from glotta.kernels.devices import is_cuda_like

# Given a sequence's first query and its length: who may attend to whom, or None if nothing limits that but causality.
Pattern = Callable[[int, int], Tensor | None]

# PyTorch 2.11 takes grouped heads as they come, and later releases only when told.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
_CHANNELS_ALIGNED = 8  # fused kernels want a head size that is a multiple of this


def packed_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    lengths: Sequence[int],
    key_lengths: Sequence[int] | None = None,
    *,
    causal: bool,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    sinks_H: Tensor | None = None,
    pattern: Pattern | None = None,
) -> Tensor:
    """Attention within each packed sequence, by one call for each. Returns (1, T, H, D).

    The cost is the sum of the squared lengths, not the square of their sum.
    """
    if is_cuda_like(query_1HTD.device):  # there, only flash attention takes grouped heads: not in fp32 or with a mask
        groups = query_1HTD.shape[1] // key_1GTD.shape[1]
        key_1GTD, value_1GTD = key_1GTD.repeat_interleave(groups, dim=1), value_1GTD.repeat_interleave(groups, dim=1)
    # `split` has one backward for all its parts, where each slice would fill a gradient the size of the row.
    queries = query_1HTD.split(list(lengths), dim=2)
    keys, values = (tensor.split(list(key_lengths or lengths), dim=2) for tensor in (key_1GTD, value_1GTD))
    outputs = []
    for query, key, value in zip(queries, keys, values, strict=True):
        length = key.shape[2]
        start = length - query.shape[2]
        allowed = pattern(start, length) if pattern else None
        if allowed is None and causal and (start or softcap is not None or sinks_H is not None):
            allowed = torch.ones(length - start, length, dtype=torch.bool, device=query.device).tril(start)
        if sinks_H is not None:
            output = sink_attention(query, key, value, allowed, sinks_H, scale=scale, dropout=dropout)
        elif softcap is None:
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
            output = plain_attention(query, key, value, allowed, scale=scale, dropout=dropout, softcap=softcap)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1)


def sink_attention(
    query_RHQD: Tensor,
    key_RGKD: Tensor,
    value_RGKD: Tensor,
    mask_QK: Tensor | None,
    sinks_H: Tensor,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """Attention in which each head may also give weight to nothing, by the score `sinks_H`. Returns (R, H, Q, D).

    Fused kernels know no sinks. So a sink is one more key, with a value of zero, that reads its score from one more
    channel of the query. The mask is boolean or additive.
    """
    size = query_RHQD.shape[-1]
    scale = size**-0.5 if scale is None else scale
    scores = (sinks_H / scale).to(query_RHQD.dtype)[:, None, None].expand(*query_RHQD.shape[:-1], 1)
    query = F.pad(torch.cat([query_RHQD, scores], dim=-1), (0, _CHANNELS_ALIGNED - 1))
    key, value = (F.pad(tensor, (0, _CHANNELS_ALIGNED, 0, 1)) for tensor in (key_RGKD, value_RGKD))
    key[..., -1, size] = 1
    if mask_QK is not None:
        mask_QK = F.pad(mask_QK, (0, 1), value=mask_QK.dtype == torch.bool)
    is_grouped = query.shape[1] != key.shape[1]
    output = F.scaled_dot_product_attention(query, key, value, mask_QK, dropout, scale=scale, enable_gqa=is_grouped)
    return output[..., :size]


def flash_attention(
    query_1HTD: Tensor,
    key_1GKD: Tensor,
    value_1GKD: Tensor,
    bounds: Sequence[Tensor],
    longest: Sequence[int],
    *,
    causal: bool,
    scale: float | None = None,
    dropout: float = 0.0,
    window: int | None = None,
) -> Tensor:
    """Attention over the whole packed row in one CUDA kernel, in half precision. Returns (1, T, H, D).

    `bounds` (cumulative lengths, int32) and `longest` are of queries, then keys. A query attends to keys less than
    `window` away.
    """
    tensors = [tensor.squeeze(0).transpose(0, 1).contiguous() for tensor in (query_1HTD, key_1GKD, value_1GKD)]
    before = -1 if window is None else window - 1
    after = 0 if causal else before  # it aligns a sequence's last query with its last key
    if dropout:
        output = pytorch.flash_attention_with_dropout(
            tensors, bounds, longest, dropout=dropout, causal=causal, scale=scale, window=(before, after)
        )
    else:
        output = varlen_attn(*tensors, *bounds, *longest, scale=scale, window_size=(before, after), **_GROUPED_HEADS)  # type: ignore[arg-type, assignment]
    return output[None]


def tokens_at(tensor_1HTD: Tensor, places_RK: Tensor) -> Tensor:
    """Gather the tokens at `places_RK` from the packed row. Returns (R, H, K, D)."""
    table = tensor_1HTD.squeeze(0).transpose(0, 1)
    if is_cuda_like(table.device):  # the gradient of index_select would be summed in half precision, in any order
        found = F.embedding(places_RK, table.flatten(1))
    else:
        found = table.index_select(0, places_RK.flatten())
    return found.view(*places_RK.shape, *table.shape[1:]).transpose(1, 2)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Disable the cuDNN backend of scaled dot-product attention within the block.

    PyTorch prefers it on recent GPUs, but it plans anew for each length, and here lengths seldom repeat.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def plain_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    allowed_TT: Tensor | None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    sinks_H: Tensor | None = None,
) -> Tensor:
    """Reference attention, which materializes the scores and can soft-cap them. Returns (1, H, T, D)."""
    groups = query_1HTD.shape[1] // key_1GTD.shape[1]
    key, value = key_1GTD.repeat_interleave(groups, dim=1), value_1GTD.repeat_interleave(groups, dim=1)
    scores = query_1HTD @ key.mT * (query_1HTD.shape[-1] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if allowed_TT is not None:
        scores = scores.masked_fill(~allowed_TT, -torch.inf)
    weights = scores.softmax(dim=-1, dtype=torch.float32)
    if sinks_H is not None:
        weights = weights * torch.sigmoid(scores.logsumexp(dim=-1, keepdim=True) - sinks_H[:, None, None])
    return F.dropout(weights, dropout).to(value.dtype) @ value
