"""Packed attention, offered to transformers models through the library's attention and mask interfaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from glotta.kernels.attention import flash_attention, packed_attention
from glotta.kernels.blocked_attention import blocked_attention

Kernel = Literal["sdpa", "flash", "blocked"]

PACKED = "glotta_packed"

# Tensors that a model passes to its attention function and that do not bear on the result.
_HARMLESS = {"position_ids", "cache_position"}
# Lengths at which there is much to skip, and the fused CPU kernel, which takes 512 keys at a time, skips little.
_BLOCKED_IN_FP32 = range(384, 2049)


@dataclass(frozen=True)
class Packing:
    """How sequences lie in a row. It reaches attention through the model's own forward pass, as `packing`."""

    lengths: tuple[int, ...]  # of the part of each that is its own
    key_lengths: tuple[int, ...]  # with the prefix that it shares
    key_places: Tensor | None  # where in the row the keys of each lie, if any are shared
    kernel: Kernel  # for the layers that need nothing but causality
    bounds: tuple[Tensor, ...]  # for flash attention: the running sums of both lengths


def kernel_for(device: torch.device, dtype: torch.dtype, longest: int) -> Kernel:
    if device.type != "cpu":
        return "flash" if device.type == "cuda" and dtype in (torch.bfloat16, torch.float16) else "sdpa"
    if dtype == torch.bfloat16:
        return "sdpa" if torch.cpu._is_amx_tile_supported() else "blocked"
    return "blocked" if dtype == torch.float32 and longest in _BLOCKED_IN_FP32 else "sdpa"


@dataclass(frozen=True)
class _Reach:
    """Takes the place of a dense mask: the model's own rule, to be evaluated only for sequences that outgrow it."""

    rule: Callable[..., Tensor]
    window: int | None
    device: torch.device

    def covers(self, length: int) -> bool:
        return self.window is None or length <= self.window

    def __call__(self, start: int, length: int) -> Tensor | None:
        if self.covers(length):
            return None
        index = torch.arange(length, device=self.device)
        zero = index.new_zeros(1, 1)
        return self.rule(zero, zero, index[start:, None], index[None, :]).expand(length - start, length)


def _mask(
    *, mask_function: Callable[..., Tensor], device: torch.device, local_size: int | None = None, **options: Any
) -> _Reach:
    if options.get("use_vmap"):
        raise NotImplementedError("the model lays a mask of its own over the causal one")
    return _Reach(mask_function, local_size, device)


@torch.compiler.disable  # so that what is compiled around it depends on the row's length alone
def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Reach | None,
    *,
    packing: Packing,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name, option in options.items() if isinstance(option, Tensor) and name not in _HARMLESS]:
        raise NotImplementedError(f"its attention takes {unknown[0]}")
    if not isinstance(attention_mask, _Reach):
        raise NotImplementedError("it builds its attention mask by itself")
    causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
    lengths, key_lengths, device = packing.lengths, packing.key_lengths, query.device.type
    if torch.is_autocast_enabled(device) and softcap is None:
        query, key, value = (tensor.to(torch.get_autocast_dtype(device)) for tensor in (query, key, value))
    if packing.key_places is not None:
        if not causal:
            raise NotImplementedError("its attention looks ahead")
        key, value = (t.transpose(1, 2).index_select(1, packing.key_places).transpose(1, 2) for t in (key, value))

    is_simple = not dropout and softcap is None and attention_mask.covers(max(key_lengths))
    if is_simple and packing.kernel == "flash":
        longest = max(lengths), max(key_lengths)
        return flash_attention(query, key, value, packing.bounds, longest, causal=causal, scale=scaling), None
    if is_simple and packing.kernel == "blocked" and causal:
        return blocked_attention(query, key, value, lengths, key_lengths, scale=scaling), None
    output = packed_attention(
        query,
        key,
        value,
        lengths,
        key_lengths,
        causal=causal,
        scale=scaling,
        dropout=dropout,
        softcap=softcap,
        pattern=attention_mask,
    )
    return output, None


AttentionInterface.register(PACKED, _attend)
AttentionMaskInterface.register(PACKED, _mask)
