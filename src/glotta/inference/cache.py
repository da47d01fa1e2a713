"""Spares transformers' `generate` two costs: copying its cache for each token, and running rows that have ended."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

_SPARE = 64  # positions that are reserved at a time
_KEPT_SHARE = 7 / 8  # of a batch's rows. Dropping fewer would not repay the copy


class _RoomyLayer(DynamicLayer):
    """Its keys and values are views of larger tensors."""

    keys: Tensor
    values: Tensor
    _rooms: tuple[Tensor, ...] = ()

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        known = self.keys, self.values
        start, end = known[0].shape[-2], known[0].shape[-2] + key_states.shape[-2]
        if not self._rooms or end > self._rooms[0].shape[-2] or known[0].data_ptr() != self._rooms[0].data_ptr():
            self._rooms = tuple(nn.functional.pad(each, (0, 0, 0, end - start + _SPARE)) for each in known)
        for room, new in zip(self._rooms, (key_states, value_states), strict=True):
            room[..., start:end, :] = new
        self.keys, self.values = (room[..., :end, :] for room in self._rooms)
        return self.keys, self.values


class LeanBatch:
    """Hooks on the model for one call of `generate`, which goes on seeing every row."""

    def __init__(self, rows: int) -> None:
        self.wanted = list(range(rows))  # the caller removes those that have ended
        self._rows, self._cached = rows, list(range(rows))

    @contextmanager
    def attached(self, model: nn.Module) -> Iterator[None]:
        with model.register_forward_pre_hook(self._narrow, with_kwargs=True), model.register_forward_hook(self._widen):
            yield

    def _narrow(self, _model: nn.Module, arguments: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        tensors = {name: each for name, each in inputs.items() if isinstance(each, Tensor)}
        is_by_row = all(each.shape[:-1] == (self._rows,) for each in tensors.values())
        for cache in (each for each in inputs.values() if type(each) is DynamicCache):  # releases name it differently
            for layer in cache.layers:
                if type(layer) is DynamicLayer and layer.get_seq_length():
                    layer.__class__ = _RoomyLayer
            if len(self.wanted) <= _KEPT_SHARE * len(self._cached) and is_by_row and _is_plain(cache):
                cache.batch_select_indices(torch.tensor([self._cached.index(row) for row in self.wanted]))
                self._cached = list(self.wanted)
        if len(self._cached) == self._rows:
            return arguments, inputs
        return arguments, inputs | {name: each[self._cached] for name, each in tensors.items()}

    def _widen(self, _model: nn.Module, _inputs: object, output: Any) -> None:
        if len(self._cached) < self._rows:
            logits = output.logits.new_zeros(self._rows, *output.logits.shape[1:])
            logits[self._cached] = output.logits
            output.logits = logits


def _is_plain(cache: DynamicCache) -> bool:
    """Whether it holds only keys and values. A model with recurrent layers may keep more state, and elsewhere."""
    kinds = (_RoomyLayer, DynamicSlidingWindowLayer)
    return bool(cache.layers) and all(type(layer) in kinds for layer in cache.layers)
