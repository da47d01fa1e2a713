"""Attention over cached keys and values, which have a slot for each sequence of a batch.

Shapes: S slots, H heads, G key-value heads, T tokens in a pass, K positions, D head size.
"""

import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.fastpath import AttentionSettings, Reach
from glotta.kernels import packed_attention, plain_attention, sink_attention

_KEYS_IN_A_CALL = {"cpu": 128, "other": 8192}  # about as many could be read in the time that one more call takes


class Entry(NamedTuple):
    """A prompt that enters a slot. Its first `shared` positions are copied from the slot `donor`."""

    slot: int
    length: int
    donor: int
    shared: int


class _Span(NamedTuple):
    """Neighbouring slots that attend in one call."""

    start: int
    end: int
    keys: int


@dataclass
class Cache:
    slots: int
    first_length: int  # that a slot has room for
    greatest_length: int
    layers: list[list[Tensor]] = field(default_factory=list)  # keys and values, each (S, G, K, D)

    def of_layer(self, number: int, new_1GTD: Sequence[Tensor], length: int) -> list[Tensor]:
        """The layer's keys and values, with room for `length` positions."""
        if number == len(self.layers):
            self.layers.append([self._zeros(new, self.first_length) for new in new_1GTD])
        if (held := self.layers[number][0].shape[2]) < length:
            grown = [self._zeros(new, min(2 * length, self.greatest_length)) for new in new_1GTD]
            for old, each in zip(self.layers[number], grown, strict=True):
                each[:, :, :held] = old
            self.layers[number] = grown
        return self.layers[number]

    def _zeros(self, like_1GTD: Tensor, length: int) -> Tensor:
        """On a CPU, they take memory only where they are written to."""
        shape = self.slots, like_1GTD.shape[1], length, like_1GTD.shape[3]
        if not like_1GTD.is_cpu:
            return like_1GTD.new_zeros(shape)
        pages = mmap.mmap(-1, math.prod(shape) * like_1GTD.itemsize, access=mmap.ACCESS_COPY)
        return torch.frombuffer(pages, dtype=like_1GTD.dtype).view(shape)

    @property
    def bytes_per_token(self) -> int:
        return sum(each[0, :, 0].nbytes for layer in self.layers for each in layer)


@dataclass
class Pass:
    """One forward pass. Its row has a token for each running sequence, and then the own tokens of each entry."""

    cache: Cache
    running: dict[int, int]  # each one's slot, in ascending order, and its length with the new token
    entries: list[Entry]
    send: Callable[..., Tensor]  # takes an array to the device
    _layers_done: int = 0
    _masks: dict[Reach, Tensor] = field(default_factory=dict)

    @cached_property
    def positions(self) -> Tensor:
        own = [np.arange(entry.shared, entry.length) for entry in self.entries]
        return self.send(np.concatenate([np.array([*self.running.values()], np.int64) - 1, *own]))

    @cached_property
    def last_places(self) -> Tensor:
        """Where in the row the last token of each sequence lies."""
        return self.send(np.cumsum([1] * len(self.running) + [each.length - each.shared for each in self.entries]) - 1)

    def attend(self, settings: AttentionSettings, query_1HTD: Tensor, *new_1GTD: Tensor) -> Tensor:
        """Stores the next layer's new keys and values, and attends. Returns (1, T, H, D)."""
        if not settings.causal:
            raise NotImplementedError("its attention looks ahead")
        longest = max([*self.running.values(), *(entry.length for entry in self.entries)])
        stored, end = self.cache.of_layer(self._layers_done, new_1GTD, longest), len(self.running)
        self._layers_done += 1
        outputs = []
        if self.running:
            for held, new in zip(stored, new_1GTD, strict=True):
                held[self._slots, :, self.positions[:end]] = new[0, :, :end].transpose(0, 1)
            outputs.append(self._of_running(settings, query_1HTD[0].transpose(0, 1), *stored))
        for entry in self.entries:  # in order, since one may be the donor of the next
            own = slice(end, end := end + entry.length - entry.shared)
            for held, new in zip(stored, new_1GTD, strict=True):
                if entry.shared and entry.donor != entry.slot:
                    held[entry.slot, :, : entry.shared] = held[entry.donor, :, : entry.shared]
                held[entry.slot, :, entry.shared : entry.length] = new[0, :, own]
            key, value = (held[entry.slot, None, :, : entry.length] for held in stored)
            outputs.append(_of_entry(settings, query_1HTD[:, :, own], key, value))
        return torch.cat(outputs, dim=1)

    def _of_running(self, settings: AttentionSettings, query_THD: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        query_SHD, mask = query_THD.index_select(0, self._place_of_slot), self._mask(settings.reach, query_THD.dtype)
        outputs = [
            _of_one_token(settings, query_SHD[a:b], keys[a:b, :, :n], values[a:b, :, :n], mask[a:b, ..., :n])
            for a, b, n in self._spans
        ]
        return torch.cat(outputs).index_select(0, self._places_in_spans)[None]

    @cached_property
    def _slots(self) -> Tensor:
        return self.send(np.array([*self.running]))

    @cached_property
    def _place_of_slot(self) -> Tensor:
        """An idle slot inside a span takes the first token's query, and its result is thrown away."""
        places = np.zeros(self.cache.slots, np.int64)
        places[[*self.running]] = range(len(self.running))
        return self.send(places)

    @cached_property
    def _spans(self) -> list[_Span]:
        """A span goes on while its padding costs less than another call would."""
        spans: list[_Span] = []
        call = _KEYS_IN_A_CALL["cpu" if self._slots.is_cpu else "other"]
        for slot, length in self.running.items():
            start, end, keys = spans[-1] if spans else (0, 0, 0)
            if spans and (slot + 1 - start) * max(keys, length) <= (end - start) * keys + length + call:
                spans[-1] = _Span(start, slot + 1, max(keys, length))
            else:
                spans.append(_Span(slot, slot + 1, length))
        return spans

    @cached_property
    def _places_in_spans(self) -> Tensor:
        slots = np.concatenate([np.arange(span.start, span.end) for span in self._spans])
        return self.send(slots.searchsorted([*self.running]))

    def _mask(self, reach: Reach, dtype: torch.dtype) -> Tensor:
        """Additive. Returns (S, 1, 1, K)."""
        if reach not in self._masks:
            queries, longest = self.positions[self._place_of_slot, None], max(self.running.values())
            keys = torch.arange(longest + -longest % 16, device=queries.device)[None]  # CUDA wants aligned rows
            allowed = queries >= keys if reach.covers(longest) else reach.allows(queries, keys)
            self._masks[reach] = torch.where(allowed, 0, -torch.inf)[:, None, None]
        self._masks[reach] = self._masks[reach].to(dtype)
        return self._masks[reach]


def _of_entry(settings: AttentionSettings, query_1HTD: Tensor, key_1GKD: Tensor, value_1GKD: Tensor) -> Tensor:
    return packed_attention(
        query_1HTD,
        key_1GKD,
        value_1GKD,
        [query_1HTD.shape[2]],
        [key_1GKD.shape[2]],
        causal=True,
        scale=settings.scale,
        softcap=settings.softcap,
        sinks_H=settings.sinks,
        pattern=settings.reach,
    )


def _of_one_token(settings: AttentionSettings, query_SHD: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    scale = settings.scale
    if settings.sinks is not None:
        return sink_attention(query_SHD[:, :, None], key, value, mask, settings.sinks, scale=scale)[:, :, 0]
    grouped = query_SHD.unflatten(1, (key.shape[1], -1))  # heads that share keys stand as queries, and read them once
    if settings.softcap is not None:
        return plain_attention(grouped, key, value, mask == 0, scale=scale, softcap=settings.softcap).flatten(1, 2)
    return F.scaled_dot_product_attention(grouped, key, value, mask, scale=scale).flatten(1, 2)
