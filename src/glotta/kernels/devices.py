"""Which devices take the kernels that are written for CUDA."""

import torch

CUDA_LIKE = {"cuda"}  # a rehearsal of the GPU path adds the CPU


def is_cuda_like(device: torch.device) -> bool:
    return device.type in CUDA_LIKE


def has_flash_attention(device: torch.device) -> bool:
    """Whether the device can run flash attention, which needs Ampere or later."""
    return is_cuda_like(device) and (device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0))
