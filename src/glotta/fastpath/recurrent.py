"""Runs a hybrid model's recurrent and convolutional mixers on each sequence of a packed row by itself.

Such a mixer carries its state along the row, from one example into the next. So it alone gets the sequences in rows of
their own, padded at the end, which a causal mixer cannot see. The rest of the model stays packed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotta.fastpath.fusing import overlay
from glotta.model import Model, layers_of

_LEAST_FILLED = 0.8  # the share of a batch's cells that hold a token, below which a sequence starts the next batch


@dataclass(frozen=True)
class Batches:
    """Packed sequences regrouped into a few padded batches of similar lengths."""

    places: list[Tensor]  # for each batch, where in the packed row the token of each cell lies
    cells_T: Tensor  # where each token of the packed row lies among the cells of all batches

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray], send: Callable[[np.ndarray], Tensor]) -> "Batches":
        """`sequences` are the places of each one's tokens. `send` moves an array to the device."""
        groups: list[list[np.ndarray]] = []
        for each in sorted(sequences, key=len, reverse=True):
            if groups and np.mean([*map(len, groups[-1]), len(each)]) >= _LEAST_FILLED * len(groups[-1][0]):
                groups[-1].append(each)
            else:
                groups.append([each])
        # A row is padded with its own last token, so that no example touches another.
        grids = [np.stack([np.pad(each, (0, len(group[0]) - len(each)), "edge") for each in group]) for group in groups]
        _, cells = np.unique(np.concatenate([grid.ravel() for grid in grids]), return_index=True)
        return cls([send(grid) for grid in grids], send(cells))


class _EachSequence(nn.Module):
    """Mixin for a mixer that is passed the packed row's layout among its keyword arguments."""

    @torch.compiler.disable  # so that what is compiled around it depends on the row's length alone
    def forward(self, hidden_states: Tensor, *arguments: Any, packing: Any = None, **options: Any) -> Tensor:
        mix = super().forward
        if packing is None:
            return mix(hidden_states, *arguments, **options)
        options = {name: None if isinstance(value, Tensor) else value for name, value in options.items()}  # the row's
        batches = (nn.functional.embedding(places, hidden_states[0]) for places in packing.batches.places)
        outputs = [mix(batch, *arguments, **options).flatten(0, 1) for batch in batches]
        return torch.cat(outputs).index_select(0, packing.batches.cells_T)[None]


def mixers_of(model: Model) -> list[nn.Module]:
    """The modules that have a convolution over time."""
    modules = (module for layer in layers_of(model) for module in layer.modules())
    return [module for module in modules if any(isinstance(child, nn.Conv1d) for child in module.children())]


def set_each_sequence(model: Model, apart: bool) -> None:
    overlay(_EachSequence, model, mixers_of(model) if apart else [])
