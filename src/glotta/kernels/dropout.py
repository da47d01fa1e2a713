"""Dropout masks packed for the backward pass: seeds on a GPU, and bits on a CPU, which draws slowly."""

import math

import numpy as np
import torch
from torch import Tensor

from glotta.kernels.devices import is_cuda_like


def new_masks(count: int, like: Tensor, rate: float) -> Tensor:
    """`count` packed masks for tensors like this one, along the first dimension."""
    # From the CPU's generator, which checkpointing restores, and which no device has to be waited for.
    seeds = torch.randint(1 << 62, (count,), device="cpu")
    return _bits(seeds, like.numel(), rate) if like.is_cpu and not is_cuda_like(like.device) else seeds


@torch.library.custom_op("glotta::dropout_mask", mutates_args=())
def dropout_mask(like: Tensor, packed: Tensor, rate: float) -> Tensor:
    """One of `new_masks`, made with this `rate`, as zeros and ones in the shape and type of `like`."""
    mask = like.new_empty(like.shape)
    if packed.dtype != torch.uint8:
        return mask.bernoulli_(1 - rate, generator=torch.Generator(like.device).manual_seed(int(packed)))
    return mask.copy_(torch.from_numpy(np.unpackbits(packed.numpy(), count=like.numel())).view(like.shape))


@dropout_mask.register_fake
def _(like: Tensor, packed: Tensor, rate: float) -> Tensor:
    return like.new_empty(like.shape)


@torch.library.custom_op("glotta::dropout_bits", mutates_args=())
def _bits(seeds: Tensor, size: int, rate: float) -> Tensor:
    return torch.from_numpy(np.stack([np.packbits(_kept(seed, size, rate)) for seed in seeds.tolist()]))


@_bits.register_fake
def _(seeds: Tensor, size: int, rate: float) -> Tensor:
    return seeds.new_empty(len(seeds), (size + 7) // 8, dtype=torch.uint8)


def _kept(seed: int, size: int, rate: float) -> np.ndarray:
    """Independent draws that are false at `rate`. Only the places to drop are drawn, since they are few.

    A Poisson number of uniform hits gives each place a Poisson number of its own: none, with probability `1 - rate`.
    """
    generator, kept = np.random.Generator(np.random.SFC64(seed)), np.ones(size, bool)
    kept[generator.integers(size, size=generator.poisson(-size * math.log1p(-rate)))] = False
    return kept
