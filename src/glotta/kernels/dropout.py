"""Dropout masks that are kept as seeds, and drawn again for the backward pass."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 1 << 16  # a CPU spends 16 random bits on each value


def drawable_rate(rate: float) -> float:
    """The nearest rate that a mask can have, which is at most 1/131,072 away."""
    return min(round(rate * _LEVELS), _LEVELS - 1) / _LEVELS


def new_seeds(count: int) -> Tensor:
    """From the CPU's generator, which checkpointing restores, and which no device has to be waited for."""
    return torch.randint(1 << 62, (count,), device="cpu")


@torch.library.custom_op("glotta::dropout_mask", mutates_args=())
def dropout_mask(like: Tensor, seed: Tensor, rate: float) -> Tensor:
    """Zeros with probability `rate`, and otherwise ones, in the shape and type of `like`."""
    mask = like.new_empty(like.shape)
    if not like.is_cpu:
        return mask.bernoulli_(1 - rate, generator=torch.Generator(like.device).manual_seed(int(seed)))
    # PyTorch's own draw takes ten times as long there.
    words = np.random.SFC64(int(seed)).random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
    return mask.copy_(torch.from_numpy((words >= round(rate * _LEVELS)).view(np.uint8)).view(like.shape))


@dropout_mask.register_fake
def _(like: Tensor, seed: Tensor, rate: float) -> Tensor:
    return like.new_empty(like.shape)
