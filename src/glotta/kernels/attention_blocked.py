"""Causal attention over a packed row as plain matrix products, on tiles of queries.

A tile is a fixed number of neighbours in the row, whichever sequences they are of, with the keys that any of them sees.
Tiles with about as many keys are multiplied together, so a row takes a few large calls of a few shapes. That skips more
of the future than PyTorch's fused CPU kernel, which without AMX is also slower in bf16 than in fp32.

Scores have the inputs' type. The backward pass computes them again, unless they are few and in half precision.

Shapes: G key-value heads, R query heads for each, T tokens, D head size; N tiles, each of Q queries and K keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glotta.internals import pytorch

KEPT_TILE_KEYS = 256  # in half precision, a tile with no more keys keeps its probabilities for the backward pass

_TILE_QUERIES = 64  # and twice that among long sequences, whose keys would be gathered too often
_LONG = 768
_KEYS_MULTIPLE = 32  # oneDNN compiles a kernel for each new shape
_CACHED_SCORES = 1 << 20


@dataclass(frozen=True)
class _Batch:
    """Tiles that have equally many keys, with the padding."""

    tiles: slice
    keys: Tensor  # (N, G, K), flattened: rows in a table of T * G
    mask_N1Q1K: Tensor  # additive, for the last keys. Every query sees those before them

    def of(self, table: Tensor) -> Tensor:
        """This batch's keys or values. Returns (N * G, K, D)."""
        return table.index_select(0, self.keys.flatten()).unflatten(0, (-1, self.keys.shape[-1]))

    def weights(self, query_NGQRD: Tensor, key: Tensor, scale: float) -> Tensor:
        """The attention probabilities. Returns (N * G, Q * R, K)."""
        scores = torch.baddbmm(key[0, 0, 0], _rows(query_NGQRD[self.tiles]), key.mT, beta=0, alpha=scale)
        by_query = scores.view(-1, *query_NGQRD.shape[1:4], scores.shape[-1])
        by_query[..., -self.mask_N1Q1K.shape[-1] :] += self.mask_N1Q1K
        return torch.softmax(scores, dim=-1, out=scores)


@dataclass(frozen=True)
class Tiles:
    """How a packed row is cut into tiles. It is made once, for all layers that have the same heads."""

    batches: list[_Batch]
    queries_NGQ: Tensor  # rows in a table of T * G. The last token's fill its tile
    cells_TG: Tensor  # where each of those rows lies among the queries
    padding: Tensor  # the other cells
    roots_T: Tensor  # the place of the first token of each token's sequence

    @classmethod
    def of(cls, keys: Sequence[np.ndarray], heads: int, groups: int, dtype: torch.dtype) -> "Tiles":
        """`keys` are the places of each sequence's tokens, in the row's order. Earlier ones may share some."""
        count = int(keys[-1][-1]) + 1
        ends, roots = np.zeros(count + 1, np.int64), np.zeros(count, np.int64)  # a key is seen up to its end
        for places in keys:
            ends[places], roots[places] = places[-1] + 1, places[0]
        size = _TILE_QUERIES * (2 if max(map(len, keys)) > _LONG else 1)
        tiles = [(start, np.flatnonzero(ends[: start + size] > start)) for start in range(0, count, size)]
        tiles.sort(key=lambda tile: len(tile[1]))
        queries_NQ = np.array([start for start, _ in tiles])[:, None] + np.arange(size)

        def rows(places_NX: np.ndarray) -> Tensor:
            return torch.from_numpy(places_NX.clip(max=count - 1)[:, None] * groups + np.arange(groups)[:, None])

        batches, first = [], 0
        for width, alike in groupby(tiles, lambda tile: len(tile[1]) + -len(tile[1]) % _KEYS_MULTIPLE):
            padded = np.stack([np.pad(seen, (0, width - len(seen)), constant_values=count) for _, seen in alike])
            for keys_NK in np.array_split(padded, min(len(padded), -(-padded.size * size * heads // _CACHED_SCORES))):
                part = slice(first, first := first + len(keys_NK))
                batches.append(
                    _Batch(part, rows(keys_NK), _mask(queries_NQ[part].clip(max=count - 1), keys_NK, ends, dtype))
                )
        is_padding = torch.from_numpy(queries_NQ >= count)[:, None].expand(-1, groups, -1).flatten()
        order = rows(queries_NQ).flatten().masked_fill(is_padding, count * groups).argsort()
        return cls(batches, rows(queries_NQ), order[: count * groups], order[count * groups :], torch.from_numpy(roots))

    def tiled(self, tensor_THD: Tensor) -> Tensor:
        """Returns (N, G, Q, R, D)."""
        table = tensor_THD.reshape(len(self.cells_TG), -1)
        return table.index_select(0, self.queries_NGQ.flatten()).view(*self.queries_NGQ.shape, -1, tensor_THD.shape[-1])

    def untiled(self, tensor_NGQRD: Tensor) -> Tensor:
        """Returns (T, H, D)."""
        found = tensor_NGQRD.flatten(0, 2).flatten(1).index_select(0, self.cells_TG)
        return found.view(len(self.roots_T), -1, tensor_NGQRD.shape[-1])


def blocked_attention(
    query_1HTD: Tensor, key_1GTD: Tensor, value_1GTD: Tensor, tiles: Tiles, *, scale: float | None = None
) -> Tensor:
    """Causal attention within each packed sequence. Returns (1, T, H, D)."""
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query_1HTD, key_1GTD, value_1GTD))
    if key.dtype != torch.float32:
        # A softmax ignores what all its keys have in common, such as Qwen2's large bias, which would round scores away.
        key = key - key.detach().index_select(0, tiles.roots_T)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return _Attention.apply(query, key.flatten(0, 1).contiguous(), value.flatten(0, 1).contiguous(), tiles, scale)[None]


def kept_probabilities(length: float, dtype: torch.dtype) -> float:
    """About how many probabilities a head keeps for the backward pass of a sequence of this length."""
    first = min(length, _most_kept_keys(dtype))  # these tokens see half of each other, and a tile more
    return first * (first / 2 + _TILE_QUERIES)


def _most_kept_keys(dtype: torch.dtype) -> int:
    return KEPT_TILE_KEYS if dtype.itemsize == 2 else 0


def _mask(queries_NQ: np.ndarray, keys_NK: np.ndarray, ends: np.ndarray, dtype: torch.dtype) -> Tensor:
    queries, keys = queries_NQ[:, :, None], keys_NK[:, None, :]
    is_seen_by_all = (keys < queries[:, :1]) & (queries[:, -1:] < ends[keys])
    keys = keys[..., is_seen_by_all.all(axis=(0, 1)).argmin() :]
    is_hidden = torch.from_numpy((keys > queries) | (queries >= ends[keys]))
    return torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, -torch.inf)[:, None, :, None]


def _rows(tensor_NGQRD: Tensor) -> Tensor:
    """A view of shape (N * G, Q * R, D)."""
    return tensor_NGQRD.flatten(2, 3).flatten(0, 1)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query_THD: Tensor, key: Tensor, value: Tensor, tiles: Tiles, scale: float) -> Tensor:
        query = tiles.tiled(query_THD)
        output = query.new_empty(*query.shape[:-1], value.shape[-1])
        kept, most_keys = [], _most_kept_keys(query.dtype) if any(ctx.needs_input_grad) else 0
        for batch in tiles.batches:
            weights = batch.weights(query, batch.of(key), scale)
            torch.bmm(weights, batch.of(value), out=_rows(output[batch.tiles]))
            kept.append(weights if weights.shape[-1] <= most_keys else None)
        ctx.save_for_backward(query, key, value, *kept)
        ctx.tiles, ctx.scale = tiles, scale
        return tiles.untiled(output)

    @staticmethod
    def backward(ctx: Any, grad_THD: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value, *kept), tiles, scale = ctx.saved_tensors, ctx.tiles, ctx.scale
        grad, grad_query = tiles.tiled(grad_THD), torch.empty_like(query)
        grad.flatten(0, 2).index_fill_(0, tiles.padding, 0)
        grad_key, grad_value = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (key, value))
        for batch, weights in zip(tiles.batches, kept, strict=True):
            keys, places, upstream = batch.of(key), batch.keys.flatten(), _rows(grad[batch.tiles])
            weights = batch.weights(query, keys, scale) if weights is None else weights
            grad_scores = pytorch.softmax_backward(upstream @ batch.of(value).mT, weights)
            _rows(grad_query[batch.tiles]).baddbmm_(grad_scores, keys, beta=0, alpha=scale)
            grad_key.index_add_(0, places, (grad_scores.mT @ _rows(query[batch.tiles])).flatten(0, 1).float())
            grad_value.index_add_(0, places, (weights.mT @ upstream).flatten(0, 1).float())
        return tiles.untiled(grad_query), grad_key.mul_(scale), grad_value, None, None
