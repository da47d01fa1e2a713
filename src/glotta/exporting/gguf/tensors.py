"""The weights, under llama.cpp's names and in its layout and types."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFWriter
from torch import Tensor

from glotta.console import Progress, counted, log
from glotta.exporting.gguf.families import Family
from glotta.exporting.gguf.support import Unsupported
from glotta.exporting.streaming import Reader, Streamed

_KINDS = {
    "fp32": GGMLQuantizationType.F32,
    "bf16": GGMLQuantizationType.BF16,
    "f16": GGMLQuantizationType.F16,
    "q8_0": GGMLQuantizationType.Q8_0,
}
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0]
_ALWAYS_F32 = (".ffn_gate_inp.", ".ssm_conv1d.")  # routers and convolutions
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class _Entry:
    """A tensor of the file. `GGUFWriter` takes it for an array, and has it write itself."""

    name: str
    shape: torch.Size
    kind: GGMLQuantizationType
    read: Reader
    model: str

    @property
    def nbytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.kind))

    def tofile(self, file: BinaryIO) -> None:
        """Encode and write some rows at a time, since an embedding can be most of a model."""
        width = self.shape[-1]
        for rows in self.read().reshape(-1, width).split(max(1, _VALUES_AT_ONCE // width)):
            is_narrow = self.kind in (GGMLQuantizationType.F16, GGMLQuantizationType.Q8_0)
            if is_narrow and not rows.abs().max() <= np.finfo(np.float16).max.item():
                raise Unsupported(self.model, f"{self.name} has values beyond the range of F16. --type bf16 holds them")
            file.write(gguf.quantize(rows.contiguous().numpy(), self.kind).data)


def write_tensors(writer: GGUFWriter, streamed: Streamed, family: Family, type: str) -> None:
    """Write the file: the header and metadata added to `writer` so far, then the tensors, each as it is read."""
    entries = [
        _Entry(name, shape, _kind(name, shape, type), read, streamed.model.name_or_path)
        for name, shape, read in _converted(streamed, family)
    ]
    for entry in entries:
        writer.add_tensor_info(entry.name, entry.shape, np.dtype(np.float32), entry.nbytes, raw_dtype=entry.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with Progress("Converting", len(entries)) as progress:
        for done, entry in enumerate(entries, start=1):
            writer.write_tensor_data(entry)  # type: ignore[arg-type]
            progress.update(done, entry.name)
    if type == "q8_0" and (indivisible := sum(entry.kind == GGMLQuantizationType.F16 for entry in entries)):
        log.info("Kept %s in F16: Q8_0 needs rows that divide by %d.", counted(indivisible, "tensor"), _Q8_BLOCK)


def _kind(name: str, shape: torch.Size, type: str) -> GGMLQuantizationType:
    if len(shape) == 1 or any(part in name for part in _ALWAYS_F32):
        return GGMLQuantizationType.F32  # llama.cpp takes norms and biases in no other type
    return GGMLQuantizationType.F16 if type == "q8_0" and shape[-1] % _Q8_BLOCK else _KINDS[type]


def _converted(streamed: Streamed, family: Family) -> Iterator[tuple[str, torch.Size, Reader]]:
    """The GGUF name and shape of each tensor, and a function that reads it in llama.cpp's layout."""

    def read(name: str, weight: Tensor, part: int, parts: int) -> Tensor:
        whole = family.converted(name, weight if weight.is_meta else streamed.read(weight))
        return whole if parts == 1 else whole.chunk(parts, dim=-2)[part]

    model = streamed.model
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family.name)
    names = gguf.get_tensor_name_map(architecture, family.config.num_hidden_layers)
    # A tied head is not among these, and llama.cpp then uses the embedding too.
    stored = model.state_dict()
    stored_buffers = {name: buffer for name, buffer in model.named_buffers() if name in stored}
    for name, weight in (dict(model.named_parameters()) | stored_buffers).items():
        if not (new_names := _gguf_names(name, family, names)):
            raise Unsupported(model.name_or_path, f"llama.cpp has no place for {name}")
        for part, new_name in enumerate(new_names):
            shape = read(name, torch.empty(weight.shape, device="meta"), part, len(new_names)).shape
            yield new_name, shape, partial(read, name, weight, part, len(new_names))
    for name, tensor in family.extra_tensors().items():
        yield name, tensor.shape, tensor.clone


def _gguf_names(name: str, family: Family, names: gguf.TensorNameMap) -> list[str]:
    in_layer = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", name)
    if in_layer and in_layer[2] in family.renamed:
        return [f"blk.{in_layer[1]}.{each}" for each in family.renamed[in_layer[2]]]
    suffixes = (".weight", ".bias")
    found = names.get_name(name if name.endswith(suffixes) else f"{name}.weight", try_suffixes=suffixes)
    return [found] if found else []
