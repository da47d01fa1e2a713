"""Packed attention, offered to transformers models through the library's attention and mask interfaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from glotta.kernels.attention import packed_attention

PACKED = "glotta_packed"

# Tensors that a model passes to its attention function and that do not bear on the result.
_HARMLESS = {"position_ids", "cache_position"}


@dataclass(frozen=True)
class _Reach:
    """Takes the place of a dense mask: the model's own rule, to be evaluated only for sequences that outgrow it."""

    rule: Callable[..., Tensor]
    window: int | None
    device: torch.device

    def __call__(self, start: int, length: int) -> Tensor | None:
        if self.window is None or length <= self.window:
            return None
        index = torch.arange(start, start + length, device=self.device)
        zero = index.new_zeros(1, 1)
        return self.rule(zero, zero, index[:, None], index[None, :]).expand(length, length)


def _mask(
    *, mask_function: Callable[..., Tensor], device: torch.device, local_size: int | None = None, **options: Any
) -> _Reach:
    if options.get("use_vmap"):
        raise NotImplementedError("the model lays a mask of its own over the causal one")
    return _Reach(mask_function, local_size, device)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Reach | None,
    *,
    packed_lengths: tuple[int, ...],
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
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    output = packed_attention(
        query,
        key,
        value,
        packed_lengths,
        causal=bool(causal),
        scale=scaling,
        dropout=dropout,
        softcap=softcap,
        pattern=attention_mask,
    )
    return output, None


AttentionInterface.register(PACKED, _attend)
AttentionMaskInterface.register(PACKED, _mask)
