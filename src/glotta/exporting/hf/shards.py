"""`save_pretrained` for a model that is not in memory: it is called for each layer, and the parts are gathered."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from glotta.console import Progress
from glotta.exporting.streaming import Streamed
from glotta.model import all_layers_of
from glotta.tokenizer import quiet_transformers

_SHARD_BYTES = 5 * 10**9
_LENGTH_BYTES = 8  # a safetensors file is the length of its header, the header in JSON, and the tensors' bytes


class _Stored(NamedTuple):
    """Where one tensor's bytes lie in a safetensors file."""

    name: str
    dtype: str
    shape: list[int]
    file: Path
    start: int
    size: int


def save_streamed(streamed: Streamed, types: dict[Tensor, torch.dtype], folder: Path, scratch: Path) -> None:
    """Save the model to `folder`: as one file if it fits one shard, or else with a shard for each layer.

    `types` has the type of each weight that is not to be saved in its own.
    """
    groups, parts = _groups(streamed), list[Path]()
    with Progress("Writing", len(groups)) as progress:
        for done, group in enumerate(groups, start=1):
            _save(streamed, group, types, folder)
            for file in sorted(folder.glob("*.safetensors")):
                parts.append(file.rename(scratch / f"part-{len(parts)}.safetensors"))
            progress.update(done, f"{done} of {len(groups)} parts")
    (folder / SAFE_WEIGHTS_INDEX_NAME).unlink(missing_ok=True)
    tensors = [tensor for part in parts for tensor in _contents(part)]
    if sum(tensor.size for tensor in tensors) <= _SHARD_BYTES:
        _join(tensors, folder / SAFE_WEIGHTS_NAME)
    else:
        _index(tensors, parts, folder, streamed.model.num_parameters())


def _groups(streamed: Streamed) -> list[dict[str, Tensor]]:
    """Group the weights for saving: those in memory, then each layer on disk. Tied or fused weights stay together."""
    model = streamed.model
    rest, layers = model.state_dict(keep_vars=True), set(all_layers_of(model))
    paths = [path for path, module in model.named_modules() if module in layers and streamed.deferred(module)]
    groups = [{name: rest.pop(name) for name in list(rest) if name.startswith(f"{path}.")} for path in paths]
    return [rest, *groups]


def _save(streamed: Streamed, group: dict[str, Tensor], types: dict[Tensor, torch.dtype], folder: Path) -> None:
    # Once for each, so that tied weights stay one tensor.
    values = {weight: streamed.read(weight).to(types.get(weight, weight.dtype)) for weight in set(group.values())}
    weights = {name: values[weight] for name, weight in group.items()}
    with quiet_transformers():
        streamed.model.save_pretrained(folder, state_dict=weights, max_shard_size=_SHARD_BYTES)


def _contents(file: Path) -> Iterator[_Stored]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        header = json.loads(stream.read(length))
    del header["__metadata__"]
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        yield _Stored(name, entry["dtype"], entry["shape"], file, _LENGTH_BYTES + length + start, end - start)


def _join(tensors: list[_Stored], file: Path) -> None:
    """Copy tensors one by one into a single safetensors file. safetensors' own writer needs all of them in memory."""
    # The widest types come first, which keeps every tensor aligned.
    tensors = sorted(tensors, key=lambda tensor: (-tensor.size // max(math.prod(tensor.shape), 1), tensor.name))
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + tensor.size]}
        end += tensor.size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    with file.open("wb") as joined:
        joined.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for tensor in tensors:
            with tensor.file.open("rb") as part:
                part.seek(tensor.start)
                joined.write(part.read(tensor.size))


def _index(tensors: list[_Stored], parts: list[Path], folder: Path, parameters: int) -> None:
    """Move the parts into `folder` as numbered shards, and write their index."""
    names = {part: f"model-{n:05d}-of-{len(parts):05d}.safetensors" for n, part in enumerate(parts, start=1)}
    for part, name in names.items():
        # They are written for their owner only, and a server may be another.
        shutil.copymode(folder / "config.json", part.rename(folder / name))
    index = {
        "metadata": {"total_parameters": parameters, "total_size": sum(tensor.size for tensor in tensors)},
        "weight_map": {tensor.name: names[tensor.file] for tensor in tensors},
    }
    (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n", encoding="utf-8")
