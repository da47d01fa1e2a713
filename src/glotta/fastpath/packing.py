"""Packed attention, offered to transformers models through the library's attention and mask interfaces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface

from glotta.fastpath.recurrent import Batches
from glotta.internals import pytorch
from glotta.kernels import (
    Grid,
    Tiles,
    blocked_attention,
    flash_attention,
    grid_attention,
    has_flash_attention,
    is_cuda_like,
    packed_attention,
    tokens_at,
)

# The first two make one call for a micro-batch, on CUDA. "blocked" makes a few, and "sdpa" one for each sequence.
Kernel = Literal["flash", "efficient", "blocked", "sdpa"]

PACKED = "glotta_packed"
KEPT_KEYS = 2  # for each token of a row. Flash attention with more is computed again in the backward pass.

# Tensors that a model passes to its attention function and that do not bear on the result.
_HARMLESS = {"position_ids", "cache_position"}
# Lengths at which there is much to skip, and the fused CPU kernel, which takes 512 keys at a time, skips little.
_BLOCKED_IN_FP32 = range(384, 2049)


def kernels_for(device: torch.device, dtype: torch.dtype, longest: int) -> tuple[Kernel, ...]:
    """The attention kernels that beat "sdpa" on this device, dtype and length, the fastest first."""
    if is_cuda_like(device):
        return ("flash", "efficient") if dtype.itemsize == 2 and has_flash_attention(device) else ("efficient",)
    if dtype == torch.bfloat16:
        is_faster = not pytorch.cpu_has_amx()
    else:
        is_faster = dtype == torch.float32 and longest in _BLOCKED_IN_FP32
    return ("blocked",) if device.type == "cpu" and is_faster else ()


@dataclass(frozen=True)
class Reach:
    """The model's attention mask as a rule, not a dense tensor.

    It is evaluated only for sequences that are longer than `window`.
    """

    rule: Callable[..., Tensor]
    window: int | None
    device: torch.device

    def __getitem__(self, index: tuple[slice, ...]) -> "Reach":
        """A model may cut its mask to the queries that it keeps. Those are all of them in training."""
        if any(part.start or part.stop or part.step for part in index):
            raise NotImplementedError("it cuts its attention mask")
        return self

    def covers(self, length: int) -> bool:
        return self.window is None or length <= self.window

    def allows(self, queries: Tensor, keys: Tensor) -> Tensor:
        zero = queries.new_zeros(1, 1)
        return self.rule(zero, zero, queries, keys)

    def __call__(self, start: int, length: int) -> Tensor | None:
        if self.covers(length):
            return None
        index = torch.arange(length, device=self.device)
        return self.allows(index[start:, None], index[None, :]).expand(length - start, length)


@dataclass(eq=False)
class Packing:
    """The layout of the sequences in a packed row, passed to attention through the model's `packing` argument.

    What a kernel needs of it on the device is made once, for all layers.
    """

    lengths: tuple[int, ...]  # of the part of each sequence that is its own
    keys: list[np.ndarray]  # where in the row the tokens of each lie, with the prefix that it shares
    kernel: Kernel
    send: Callable[..., Tensor]  # takes an array to the device
    _masks: dict[tuple[Reach | None, bool], list[Tensor]] = field(default_factory=dict)
    _tiles: dict[tuple[int, int, torch.dtype], Tiles] = field(default_factory=dict)

    @cached_property
    def key_lengths(self) -> tuple[int, ...]:
        return tuple(map(len, self.keys))

    @property
    def shares_keys(self) -> bool:
        return self.lengths != self.key_lengths

    @cached_property
    def key_places(self) -> Tensor:
        return self.send(np.concatenate(self.keys))

    @cached_property
    def bounds(self) -> list[Tensor]:
        return [self.send(np.cumsum([0, *each]), torch.int32) for each in (self.lengths, self.key_lengths)]

    @cached_property
    def positions(self) -> Tensor:
        """Of each token of the row, in its own sequence."""
        pairs = zip(self.lengths, self.key_lengths, strict=True)
        return self.send(np.concatenate([np.arange(whole - own, whole) for own, whole in pairs]))

    @cached_property
    def batches(self) -> Batches:
        return Batches.of(self.keys, self.send)

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.lengths, self.keys, self.send)

    def tiles(self, query_1HTD: Tensor, key_1GTD: Tensor) -> Tiles:
        if (kind := (query_1HTD.shape[1], key_1GTD.shape[1], query_1HTD.dtype)) not in self._tiles:
            self._tiles[kind] = Tiles.of(self.keys, *kind)
        return self._tiles[kind]

    def masks(self, reach: Reach, dtype: torch.dtype, *, causal: bool) -> list[Tensor]:
        limit = None if reach.covers(max(self.key_lengths)) else reach
        if (limit, causal) not in self._masks:
            rule = limit.allows if limit else torch.ge if causal else None
            self._masks[limit, causal] = [block.mask(rule, dtype) for block in self.grid.blocks]
        return [mask.to(dtype) for mask in self._masks[limit, causal]]


def _mask(
    *, mask_function: Callable[..., Tensor], device: torch.device, local_size: int | None = None, **options: Any
) -> Reach:
    if options.get("use_vmap"):
        raise NotImplementedError("the model lays a mask of its own over the causal one")
    return Reach(mask_function, local_size, device)


@dataclass(frozen=True)
class AttentionSettings:
    """What one layer asks of attention."""

    reach: Reach
    causal: bool
    scale: float | None
    dropout: float
    softcap: float | None
    sinks: Tensor | None
    sliding_window: int | None  # as transformers gives it to flash attention: a key lies less than this far away


class CachedPass(Protocol):
    """What generation gives as `packing`: the row's sequences go on from keys and values that it holds."""

    def attend(self, settings: AttentionSettings, query: Tensor, *new: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class _Attention(AttentionSettings):
    """One layer's attention over a packed row, by each of the kernels."""

    packing: Packing

    def __call__(self, *tensors: Tensor) -> Tensor:
        packing = self.packing
        if packing.kernel in ("blocked", "sdpa"):
            return self._in_turn(*tensors)
        can_flash = packing.kernel == "flash" and self._is_plain_softmax and (self._is_unlimited or self._slides)
        if can_flash and sum(packing.key_lengths) <= KEPT_KEYS * sum(packing.lengths):
            return self._flash(*tensors)
        # Kept for every layer, the gathered keys or a capped softmax would outweigh all other activations.
        recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=bool(self.dropout))
        return recomputed(self._flash if can_flash else self._on_grid, *tensors)

    @property
    def _is_plain_softmax(self) -> bool:
        return self.softcap is None and self.sinks is None

    @property
    def _is_unlimited(self) -> bool:
        return self.reach.covers(max(self.packing.key_lengths))

    @property
    def _slides(self) -> bool:
        """Whether the mask is that sliding window, and not, say, fixed chunks. A bidirectional mask counts one less."""
        return self.sliding_window is not None and self.reach.window == self.sliding_window - (0 if self.causal else 1)

    def _flash(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        longest = max(self.packing.lengths), max(self.packing.key_lengths)
        window = None if self._is_unlimited else self.sliding_window
        tensors = query, self._with_prefixes(key), self._with_prefixes(value)
        return flash_attention(
            *tensors,
            self.packing.bounds,
            longest,
            causal=self.causal,
            scale=self.scale,
            dropout=self.dropout,
            window=window,
        )

    def _on_grid(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if len(self.packing.lengths) == 1:  # without a mask, the kernel skips the future
            return self._in_turn(query, key, value)
        grid, masks = self.packing.grid, self.packing.masks(self.reach, query.dtype, causal=self.causal)
        return grid_attention(
            query,
            key,
            value,
            grid,
            masks,
            scale=self.scale,
            dropout=self.dropout,
            softcap=self.softcap,
            sinks_H=self.sinks,
        )

    def _in_turn(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        packing = self.packing
        is_simple = self.causal and not self.dropout and self._is_plain_softmax and self._is_unlimited
        if packing.kernel == "blocked" and is_simple:
            return blocked_attention(query, key, value, packing.tiles(query, key), scale=self.scale)
        return packed_attention(
            query,
            self._with_prefixes(key),
            self._with_prefixes(value),
            packing.lengths,
            packing.key_lengths,
            causal=self.causal,
            scale=self.scale,
            dropout=self.dropout,
            softcap=self.softcap,
            sinks_H=self.sinks,
            pattern=self.reach,
        )

    def _with_prefixes(self, tensor: Tensor) -> Tensor:
        return tokens_at(tensor, self.packing.key_places[None]) if self.packing.shares_keys else tensor


@torch.compiler.disable  # so that what is compiled around it depends on the row's length alone
def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Reach | None,
    *,
    packing: Packing | CachedPass,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    query_scales: Tensor | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The attention function that is registered with transformers.

    `s_aux` is its name for attention sinks. Raises NotImplementedError for unsupported models.
    """
    if unknown := [name for name, option in options.items() if isinstance(option, Tensor) and name not in _HARMLESS]:
        raise NotImplementedError(f"its attention takes {unknown[0]}")
    if not isinstance(attention_mask, Reach):
        raise NotImplementedError("it builds its attention mask by itself")
    causal, device = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal), query.device.type
    if query_scales is not None:
        query = (query * query_scales[:, None]).to(query.dtype)
    if torch.is_autocast_enabled(device) and softcap is None:
        query, key, value = (tensor.to(torch.get_autocast_dtype(device)) for tensor in (query, key, value))
    settings = attention_mask, causal, scaling, dropout, softcap, s_aux, sliding_window
    if not isinstance(packing, Packing):
        return packing.attend(AttentionSettings(*settings), query, key, value), None
    if packing.shares_keys and not causal:
        raise NotImplementedError("its attention looks ahead")
    return _Attention(*settings, packing)(query, key, value), None


AttentionInterface.register(PACKED, _attend)
AttentionMaskInterface.register(PACKED, _mask)
