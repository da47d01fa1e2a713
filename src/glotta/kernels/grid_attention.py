"""Attention over packed sequences as one masked call, for GPUs and layers that flash attention does not serve.

The sequences are regrouped into a grid, whose rows are as long as the longest, so the cost is that length for each
token. PyTorch's memory-efficient kernel has a variable-length form too, but its backward pass forgets a window.

Shapes: H heads, G key-value heads, T tokens, D head size; R rows of the grid, each of Q queries and K keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.attention import plain_attention, tokens_at

Rule = Callable[[Tensor, Tensor], Tensor]  # whether queries at these positions may attend to keys at those

_ALIGNMENT = 16  # or PyTorch pads a copy of the mask in every call
_PADDING = -1


@dataclass(frozen=True)
class Side:
    """The queries or the keys in each cell of a grid."""

    places: Tensor  # in the packed row
    sequences: Tensor
    positions: Tensor


@dataclass(frozen=True)
class Grid:
    queries: Side
    keys: Side
    cells_T: Tensor  # where each token of the packed row lies among the queries

    @classmethod
    def of(cls, lengths: Sequence[int], keys: Sequence[np.ndarray], send: Callable[[np.ndarray], Tensor]) -> "Grid":
        """`keys` are the places of each sequence's keys, of which the last `lengths` are its queries too."""
        rows = _rows([len(places) for places in keys])
        queries = _side(rows, keys, [len(places) - length for places, length in zip(keys, lengths, strict=True)])
        is_real, cells = queries[1].ravel() != _PADDING, np.empty(sum(lengths), np.int64)
        cells[queries[0].ravel()[is_real]] = np.flatnonzero(is_real)
        return cls(Side(*send(queries)), Side(*send(_side(rows, keys, [0] * len(keys)))), send(cells))

    def mask(self, rule: Rule | None, dtype: torch.dtype) -> Tensor:
        """Returns (R, 1, Q, K), to be added to the scores."""
        queries, keys = self.queries, self.keys
        allowed = queries.sequences[:, :, None] == keys.sequences[:, None, :]
        if rule:
            allowed &= rule(queries.positions[:, :, None], keys.positions[:, None, :])
        allowed |= (queries.sequences == _PADDING)[:, :, None]  # a softmax over nothing would be NaN
        return torch.full_like(allowed, -torch.inf, dtype=dtype).masked_fill_(allowed, 0)[:, None]


def grid_shape(lengths: Sequence[int], key_lengths: Sequence[int]) -> tuple[int, int, int]:
    """R, Q and K."""
    rows = _rows(key_lengths)
    return len(rows), _width(rows, lengths), _width(rows, key_lengths)


def grid_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    grid: Grid,
    mask_R1QK: Tensor,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """Returns (1, T, H, D)."""
    query = tokens_at(query_1HTD, grid.queries.places)
    key, value = (tokens_at(tensor, grid.keys.places) for tensor in (key_1GTD, value_1GTD))
    if softcap is None:
        groups = query.shape[1] // key.shape[1]  # the memory-efficient kernel takes no grouped heads
        key, value = (t.repeat_interleave(groups, dim=1) if groups > 1 else t for t in (key, value))
        output = F.scaled_dot_product_attention(query, key, value, mask_R1QK, dropout, scale=scale)
    else:
        output = plain_attention(query, key, value, mask_R1QK == 0, scale=scale, dropout=dropout, softcap=softcap)
    return output.transpose(1, 2).flatten(0, 1).index_select(0, grid.cells_T)[None]


def _rows(key_lengths: Sequence[int]) -> list[list[int]]:
    """The sequences of each row. Longest first, each goes into the last row if it fits."""
    rows: list[list[int]] = []
    room, width = 0, max(key_lengths)
    for index in sorted(range(len(key_lengths)), key=lambda index: -key_lengths[index]):
        if key_lengths[index] > room:
            rows.append([])
            room = width
        rows[-1].append(index)
        room -= key_lengths[index]
    return rows


def _width(rows: list[list[int]], lengths: Sequence[int]) -> int:
    return -(-max(sum(lengths[index] for index in row) for row in rows) // _ALIGNMENT) * _ALIGNMENT


def _side(rows: list[list[int]], keys: Sequence[np.ndarray], starts: Sequence[int]) -> np.ndarray:
    """The fields of a `Side`, stacked, for the tokens of each sequence from its start on."""
    lengths = [len(places) - start for places, start in zip(keys, starts, strict=True)]
    places, sequences, positions = side = np.zeros((3, len(rows), _width(rows, lengths)), np.int64)
    sequences[:] = _PADDING
    for number, row in enumerate(rows):
        end = 0
        for index in row:
            cells = number, slice(end, end := end + lengths[index])
            places[cells], sequences[cells] = keys[index][starts[index] :], index
            positions[cells] = np.arange(starts[index], len(keys[index]))
    return side
