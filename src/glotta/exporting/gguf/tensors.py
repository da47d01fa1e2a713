"""The weights, under llama.cpp's names and in its layout and types."""

from collections.abc import Iterator

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFWriter
from torch import Tensor
from transformers import PreTrainedModel

from glotta.console import Progress, counted, log
from glotta.exporting.gguf.architecture import Architecture
from glotta.exporting.gguf.refusal import Unsupported

_Q8_BLOCK = gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0]


def write_tensors(writer: GGUFWriter, model: PreTrainedModel, architecture: Architecture, type: str) -> None:
    tensors = dict(_converted(model, architecture))
    indivisible = 0
    with Progress("Converting", len(tensors)) as progress:
        for done, (name, tensor) in enumerate(tensors.items(), start=1):
            if tensor.ndim == 1:
                kind = GGMLQuantizationType.F32  # llama.cpp takes norms and biases in no other type
            elif type == "q8_0" and tensor.shape[1] % _Q8_BLOCK == 0:
                kind = GGMLQuantizationType.Q8_0
            else:
                kind = GGMLQuantizationType.F16
                indivisible += type == "q8_0"
            if tensor.ndim > 1 and not tensor.abs().max() <= np.finfo(np.float16).max.item():
                raise Unsupported(model.name_or_path, f"{name} has values beyond the range of F16")
            writer.add_tensor(name, gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
            progress.update(done, name)
    if indivisible:
        log.info("Kept %s in F16: Q8_0 needs rows that divide by %d.", counted(indivisible, "tensor"), _Q8_BLOCK)


def _converted(model: PreTrainedModel, architecture: Architecture) -> Iterator[tuple[str, Tensor]]:
    family = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture.family)
    names = gguf.get_tensor_name_map(family, architecture.config.num_hidden_layers)
    # A tied head is not among the parameters, and llama.cpp then uses the embedding too.
    for name, parameter in model.named_parameters():
        if (new_name := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise Unsupported(model.name_or_path, f"llama.cpp has no place for {name}")
        tensor = parameter.detach()
        if architecture.family == "llama" and (".q_proj." in name or ".k_proj." in name):
            tensor = _interleaved(tensor, architecture.head_size)
        yield new_name, tensor
    if architecture.rope_type == "llama3":
        yield "rope_freqs.weight", _slowdowns(model, architecture)


def _interleaved(rows: Tensor, head_size: int) -> Tensor:
    """transformers rotates each row of a head's first half with one of its second half; llama.cpp, with the next."""
    return rows.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).reshape(rows.shape)


def _slowdowns(model: PreTrainedModel, architecture: Architecture) -> Tensor:
    """By how much the model's scaling divides each rotary frequency."""
    exponents = torch.arange(0, architecture.head_size, 2) / architecture.head_size
    return architecture.config.rope_parameters["rope_theta"] ** -exponents / model.model.rotary_emb.inv_freq
