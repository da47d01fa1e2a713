"""A frozen matrix as bitsandbytes stores it, and its values in the type that is computed in."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

# The tensors of each are:
#   dense       the matrix
#   int8        its bytes, and each row's largest magnitude
#   nf4         its packed codes, and each block's largest magnitude
#   nested-nf4  its packed codes, then those magnitudes as bytes, with their own magnitudes, code book and mean
Storage = Literal["dense", "int8", "nf4", "nested-nf4"]

NF4_BLOCK = 64
NESTED_BLOCK = 256


def dequantized(storage: str, tensors: Sequence[Tensor], shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    """The matrix, of `shape` (outputs, inputs)."""
    if storage == "dense":
        return tensors[0]
    codes, scales, *nested = tensors
    if storage == "int8":
        return codes.view(torch.int8).to(dtype).mul_((scales / 127).to(dtype)[:, None])
    operators = torch.ops.bitsandbytes
    if nested:
        magnitudes, book, mean = nested
        scales = operators.dequantize_blockwise.default(scales, magnitudes, book, NESTED_BLOCK, torch.float32) + mean
    return operators.dequantize_4bit.default(codes.view(torch.uint8), scales, NF4_BLOCK, "nf4", shape, dtype)
