"""Training state as named tensors in safetensors files, in a form that does not depend on the strategy.

A tensor is stored whole under its name, or as runs of rows under `name@first_row`, in any of a checkpoint's files.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from glotta.errors import UserError

_FILE_BYTES = 1 << 28  # bounds what a save holds in memory at once


@dataclass(frozen=True)
class Piece:
    """A named tensor of the training state, or a run of its rows."""

    name: str
    tensor: Tensor
    first_row: int | None = None  # None for a whole tensor


def write_pieces(pieces: Iterable[Piece], folder: Path, rank: int = 0) -> list[Path]:
    files: list[Path] = []
    for group in _in_files(pieces):
        files.append(folder / f"state-{rank:04d}-{len(files):04d}.safetensors")
        save_file(group, files[-1])
    return files


def _in_files(pieces: Iterable[Piece]) -> Iterator[dict[str, Tensor]]:
    group, size = {}, 0
    for piece in pieces:
        key = piece.name if piece.first_row is None else f"{piece.name}@{piece.first_row}"
        group[key] = piece.tensor.cpu().contiguous()
        size += piece.tensor.nbytes
        if size >= _FILE_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


class StateReader:
    """Reads tensors from a checkpoint's files, and joins those that were stored in pieces."""

    def __init__(self, files: list[Path]) -> None:
        self._folder = files[0].parent
        self._pieces: dict[str, list[tuple[int, Any, str]]] = defaultdict(list)
        for file in (safe_open(path, "pt") for path in files):
            for key in file.keys():  # noqa: SIM118 (it is no mapping)
                name, _, first_row = key.partition("@")
                self._pieces[name].append((int(first_row or 0), file, key))
        self._children: dict[str, list[str]] = defaultdict(list)
        for name, pieces in self._pieces.items():
            pieces.sort(key=lambda piece: piece[0])
            self._children[name.rpartition("/")[0]].append(name)

    def names_under(self, parent: str) -> list[str]:
        return self._children.get(parent, [])

    def shape(self, name: str) -> torch.Size:
        first_row, file, key = self._pieces[name][-1]
        shape = file.get_slice(key).get_shape()
        return torch.Size([first_row + shape[0], *shape[1:]] if shape else [])

    @property
    def has_pieces(self) -> bool:
        return any(len(pieces) > 1 for pieces in self._pieces.values())

    def mapped(self, name: str) -> Tensor:
        """A tensor as a map of its file, which takes no memory. One that is stored in pieces has to be copied."""
        parts = [file.get_tensor(key) for _, file, key in self._pieces[name]]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def read(self, name: str, rows: range | None = None) -> Tensor:
        """A tensor, or some rows of it. Only those are read from disk."""
        if rows is None:
            whole = self.mapped(name)
            return whole if len(self._pieces[name]) > 1 else whole.clone()  # a copy, so as not to pin the file
        parts = []
        for first_row, file, key in self._pieces[name]:
            stored = file.get_slice(key)
            start, stop = max(rows.start - first_row, 0), min(rows.stop - first_row, stored.get_shape()[0])
            parts += [stored[start:stop]] if start < stop else []
        return torch.cat(parts) if parts else torch.empty(0, *self.shape(name)[1:])

    def require_weights(self, shapes: Mapping[str, torch.Size]) -> None:
        saved = {name.removeprefix("weights/"): self.shape(name) for name in self.names_under("weights")}
        if unlike := sorted(name for name in saved.keys() | shapes.keys() if saved.get(name) != shapes.get(name)):
            raise UserError(
                f"{self._folder} does not fit the model: they differ in {unlike[0]}.",
                "Resume with the versions of transformers and peft that wrote it.",
            )


def optimizer_tensors(state: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for key, value in state.items():
        tensor = torch.as_tensor(value)
        yield key, tensor.clone() if key.startswith("qmap") else tensor  # bitsandbytes shares these among all weights


def restore_optimizer(
    optimizer: Optimizer,
    trained: Mapping[str, nn.Parameter],
    saved: StateReader,
    read: Callable[[str, nn.Parameter], Tensor],
) -> None:
    """Load the optimizer's saved state. Hyperparameters come from the recipe, which a resume cannot change."""
    names = {weight: name for name, weight in trained.items()}
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    state = {
        index: {key.rpartition("/")[2]: read(key, weight) for key in keys}
        for index, weight in enumerate(weights)
        if (keys := saved.names_under(f"optimizer/{names[weight]}"))
    }
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
