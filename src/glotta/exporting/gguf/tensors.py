"""The weights, under llama.cpp's names and in its layout and types."""

import math
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFWriter
from torch import Tensor
from transformers import PreTrainedModel

from glotta.console import Progress, counted, log
from glotta.exporting.gguf.architecture import Architecture
from glotta.exporting.gguf.refusal import Unsupported
from glotta.exporting.streaming import Reader, Streamed

_KINDS = {
    "fp32": GGMLQuantizationType.F32,
    "bf16": GGMLQuantizationType.BF16,
    "f16": GGMLQuantizationType.F16,
    "q8_0": GGMLQuantizationType.Q8_0,
}
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0]


class _PlainlyWritten(np.ndarray):
    """An array that Python's file writes. numpy's own `tofile` does not say why a write fell short: a full disk."""

    def tofile(self, file: BinaryIO) -> None:  # type: ignore[override]
        file.write(np.ascontiguousarray(self).data)


def write_tensors(writer: GGUFWriter, streamed: Streamed, architecture: Architecture, type: str) -> None:
    """Write the file: the header and metadata added to `writer` so far, then the tensors, each as it is read."""
    tensors = [(name, shape, read, _kind(shape, type)) for name, shape, read in _converted(streamed, architecture)]
    for name, shape, _, kind in tensors:
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with Progress("Converting", len(tensors)) as progress:
        for done, (name, _, read, kind) in enumerate(tensors, start=1):
            writer.write_tensor_data(_encoded(read(), kind, name, streamed.model.name_or_path).view(_PlainlyWritten))
            progress.update(done, name)
    if type == "q8_0" and (indivisible := sum(kind == GGMLQuantizationType.F16 for *_, kind in tensors)):
        log.info("Kept %s in F16: Q8_0 needs rows that divide by %d.", counted(indivisible, "tensor"), _Q8_BLOCK)


def _kind(shape: torch.Size, type: str) -> GGMLQuantizationType:
    if len(shape) == 1:
        return GGMLQuantizationType.F32  # llama.cpp takes norms and biases in no other type
    return GGMLQuantizationType.F16 if type == "q8_0" and shape[-1] % _Q8_BLOCK else _KINDS[type]


def _encoded(tensor: Tensor, kind: GGMLQuantizationType, name: str, model: str) -> np.ndarray:
    is_narrow = kind in (GGMLQuantizationType.F16, GGMLQuantizationType.Q8_0)
    if is_narrow and not torch.maximum(tensor.max(), -tensor.min()) <= np.finfo(np.float16).max.item():
        raise Unsupported(model, f"{name} has values beyond the range of F16, which only --type bf16 and fp32 hold")
    return gguf.quantize(tensor.numpy(), kind)


def _converted(streamed: Streamed, architecture: Architecture) -> Iterator[tuple[str, torch.Size, Reader]]:
    """The GGUF name and shape of each tensor, and a function that reads it in llama.cpp's layout."""
    model = streamed.model
    family = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture.family)
    names = gguf.get_tensor_name_map(family, architecture.config.num_hidden_layers)

    def read(name: str, weight: Tensor) -> Tensor:
        is_rotated = architecture.family == "llama" and (".q_proj." in name or ".k_proj." in name)
        return _interleaved(streamed.read(weight), architecture.head_size) if is_rotated else streamed.read(weight)

    # A tied head is not among the parameters, and llama.cpp then uses the embedding too.
    for name, weight in model.named_parameters():
        if (new_name := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise Unsupported(model.name_or_path, f"llama.cpp has no place for {name}")
        yield new_name, weight.shape, partial(read, name, weight)
    if architecture.rope_type == "llama3":
        slowdowns = _slowdowns(model, architecture)
        yield "rope_freqs.weight", slowdowns.shape, slowdowns.clone


def _interleaved(rows: Tensor, head_size: int) -> Tensor:
    """Permute the rows of a query or key projection into llama.cpp's RoPE layout.

    transformers pairs each row of a head's first half with one of its second half. llama.cpp pairs adjacent rows.
    """
    return rows.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).reshape(rows.shape)


def _slowdowns(model: PreTrainedModel, architecture: Architecture) -> Tensor:
    """By how much the model's scaling divides each rotary frequency."""
    exponents = torch.arange(0, architecture.head_size, 2) / architecture.head_size
    return architecture.config.rope_parameters["rope_theta"] ** -exponents / model.model.rotary_emb.inv_freq
