"""The oracle: transformers and peft as they come, on each example alone."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM


def plain_model(folder: Path, device: str, dtype: torch.dtype = torch.float32, attention: str = "eager") -> nn.Module:
    options = {"dtype": dtype, "attn_implementation": attention, "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, use_kernels=False, **options).to(device)


def rounded_to(kind: str, model: nn.Module, stored_in: torch.dtype) -> nn.Module:
    """Gives the layers' matrices the values that they have under int8, or NF4 with double quantization."""
    from bitsandbytes import functional as bnb

    for weight in (module.weight for module in model.model.layers.modules() if isinstance(module, nn.Linear)):
        if kind == "nf4":
            packed, state = bnb.quantize_4bit(weight.data.to(stored_in), quant_type="nf4", compress_statistics=True)
            weight.data.copy_(bnb.dequantize_4bit(packed, state))
        else:
            weight.data.copy_(bnb.int8_vectorwise_dequant(*bnb.int8_vectorwise_quant(weight.data.half())[:2]))
    return model


def summed_loss(model: nn.Module, tokens: Sequence[int], labels: Sequence[int]) -> Tensor:
    """`labels` are unshifted, and -100 where no loss is taken."""
    tokens_T, labels_T = (torch.tensor(each, device=model.device) for each in (tokens, labels))
    logits = model(input_ids=tokens_T[None], use_cache=False).logits[0, :-1]
    return F.cross_entropy(logits.float(), labels_T[1:], reduction="sum")


def norm_of(tensors: Iterable[Tensor]) -> float:
    return float(nn.utils.get_total_norm(list(tensors)))


def distance(found: dict[str, Tensor], expected: dict[str, Tensor]) -> float:
    """As a share of the size of `expected`."""
    return norm_of(found[name] - tensor for name, tensor in expected.items()) / norm_of(expected.values())
