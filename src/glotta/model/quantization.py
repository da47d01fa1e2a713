"""Frozen weights in 4 or 8 bits, through bitsandbytes."""

import logging

import torch
from torch import nn
from transformers import BitsAndBytesConfig

# With the scales: NF4 has a byte for each 64 weights, and a float for each 256 of those.
BYTES_PER_WEIGHT = {"nf4": 0.5 + 1 / 64 + 4 / (64 * 256), "int8": 1.0}


def quantization_config(kind: str, compute_type: torch.dtype) -> BitsAndBytesConfig:
    # It would repeat, for every layer and step, that int8 multiplies in fp16.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    if kind == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=compute_type,
    )


def keep_trainable(model: nn.Module) -> None:
    """On a CPU with AVX512-BF16, one forward pass in evaluation mode would repack NF4 weights for inference.

    Gradients through them are wrong from then on, while the loss looks normal.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
