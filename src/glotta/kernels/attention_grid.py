"""Attention over packed sequences as one masked call, for GPUs and layers that flash attention does not serve.

The sequences are regrouped into a grid, whose rows are as long as the longest, so the cost is that length for each
token. Sequences that follow a shared prefix have far fewer queries than the one that owns it, so they may get a block
of rows, and a call, apart. PyTorch's memory-efficient kernel has a variable-length form too, but its backward pass
forgets a window.

Shapes: H heads, G key-value heads, T tokens, D head size; R rows of a block, each of Q queries and K keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.attention import plain_attention, sink_attention, tokens_at

Rule = Callable[[Tensor, Tensor], Tensor]  # whether queries at these positions may attend to keys at those
Rows = list[list[int]]  # the sequences in each

_ALIGNMENT = 16  # or PyTorch pads a copy of the mask in every call
_PADDING = -1


@dataclass(frozen=True)
class Side:
    """The queries or the keys in each cell of a block."""

    places: Tensor  # in the packed row
    sequences: Tensor
    positions: Tensor


@dataclass(frozen=True)
class Block:
    """The grid rows that one attention call computes."""

    queries: Side
    keys: Side

    def mask(self, rule: Rule | None, dtype: torch.dtype) -> Tensor:
        """The additive attention mask. Returns (R, 1, Q, K)."""
        queries, keys = self.queries, self.keys
        allowed = queries.sequences[:, :, None] == keys.sequences[:, None, :]
        if rule:
            allowed &= rule(queries.positions[:, :, None], keys.positions[:, None, :])
        allowed |= (queries.sequences == _PADDING)[:, :, None]  # a softmax over nothing would be NaN
        return torch.full_like(allowed, -torch.inf, dtype=dtype).masked_fill_(allowed, 0)[:, None]


@dataclass(frozen=True)
class Grid:
    """The layout of packed sequences in padded rows."""

    blocks: list[Block]
    cells_T: Tensor  # where each token of the packed row lies among the queries of all blocks

    @classmethod
    def of(cls, lengths: Sequence[int], keys: Sequence[np.ndarray], send: Callable[[np.ndarray], Tensor]) -> "Grid":
        """Lay out a grid for these sequences. `send` moves an array to the device.

        `keys` are the places of each sequence's keys, of which the last `lengths` are its queries too.
        """
        starts = [len(places) - length for places, length in zip(keys, lengths, strict=True)]
        layout = _cheapest_layout(lengths, [len(places) for places in keys])
        sides = [(_side(rows, keys, starts), _side(rows, keys, [0] * len(keys))) for rows in layout]
        places, sequences, _ = np.concatenate([queries.reshape(3, -1) for queries, _ in sides], axis=1)
        is_real, cells = sequences != _PADDING, np.empty(sum(lengths), np.int64)
        cells[places[is_real]] = np.flatnonzero(is_real)
        return cls([Block(*(Side(*send(side)) for side in pair)) for pair in sides], send(cells))


def grid_attention(
    query_1HTD: Tensor,
    key_1GTD: Tensor,
    value_1GTD: Tensor,
    grid: Grid,
    masks_R1QK: Sequence[Tensor],
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    sinks_H: Tensor | None = None,
) -> Tensor:
    """Attention within each packed sequence, by one masked call for each block of `grid`. Returns (1, T, H, D)."""
    outputs = []
    for block, mask in zip(grid.blocks, masks_R1QK, strict=True):
        query = tokens_at(query_1HTD, block.queries.places)
        key, value = (tokens_at(tensor, block.keys.places) for tensor in (key_1GTD, value_1GTD))
        if softcap is None:
            groups = query.shape[1] // key.shape[1]  # the memory-efficient kernel takes no grouped heads
            key, value = (t.repeat_interleave(groups, dim=1) if groups > 1 else t for t in (key, value))
            if sinks_H is None:
                output = F.scaled_dot_product_attention(query, key, value, mask, dropout, scale=scale)
            else:
                output = sink_attention(query, key, value, mask, sinks_H, scale=scale, dropout=dropout)
        else:
            output = plain_attention(query, key, value, mask == 0, scale=scale, dropout=dropout, softcap=softcap)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, grid.cells_T)[None]


def _cheapest_layout(lengths: Sequence[int], key_lengths: Sequence[int]) -> list[Rows]:
    """The rows of each block: one block, or two if splitting the sequences by query count halves the cells."""

    def cost(layout: list[Rows]) -> int:
        return len(layout) * sum(len(rows) * _width(rows, lengths) * _width(rows, key_lengths) for rows in layout)

    everyone = range(len(lengths))
    layouts = [[_rows(everyone, key_lengths)]]
    for limit in {1 << length.bit_length() for length in lengths} if sum(key_lengths) > sum(lengths) else ():
        parts = [i for i in everyone if lengths[i] < limit], [i for i in everyone if lengths[i] >= limit]
        layouts.append([_rows(part, key_lengths) for part in parts if part])
    return min(layouts, key=cost)


def _rows(sequences: Sequence[int], key_lengths: Sequence[int]) -> Rows:
    """Pack sequences into rows as wide as the longest: longest first, each into the last row if it fits."""
    rows: Rows = []
    room, width = 0, max(key_lengths[index] for index in sequences)
    for index in sorted(sequences, key=lambda index: -key_lengths[index]):
        if key_lengths[index] > room:
            rows.append([])
            room = width
        rows[-1].append(index)
        room -= key_lengths[index]
    return rows


def _width(rows: Rows, lengths: Sequence[int]) -> int:
    return -(-max(sum(lengths[index] for index in row) for row in rows) // _ALIGNMENT) * _ALIGNMENT


def _side(rows: Rows, keys: Sequence[np.ndarray], starts: Sequence[int]) -> np.ndarray:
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
