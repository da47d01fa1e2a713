"""A model whose layers' matrices are read when they are needed, and dropped again."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor, nn

from glotta.hardware import give_back_freed_memory
from glotta.model import Model, all_layers_of

Reader: TypeAlias = Callable[[], Tensor]  # gives a new fp32 tensor at each call


class NotStreamable(Exception):
    """The model cannot be read a layer at a time, and must be held in memory whole. The message says why."""


@dataclass
class Streamed:
    """A model whose deferred weights stay on disk, each with a function that reads it.

    A deferred weight holds a single NaN, expanded to its shape. So transformers and peft see an ordinary fp32 model on
    the CPU, and any use of an absent weight shows in the result. Without readers the model is whole.
    """

    model: Model
    readers: dict[Tensor, Reader] = field(default_factory=dict)

    def defer(self, weight: Tensor, reader: Reader) -> None:
        """Free `weight`, and use `reader` from now on to get its values."""
        self.readers[weight] = reader
        _drop(weight)

    def deferred(self, module: nn.Module) -> list[Tensor]:
        return [weight for weight in module.parameters() if weight in self.readers]

    def read(self, weight: Tensor) -> Tensor:
        if weight not in self.readers:
            return weight.detach()
        give_back_freed_memory()
        return self.readers[weight]()

    def copy_of(self, module: nn.Module) -> nn.Module:
        """A copy of `module` that has all its weights."""
        weights = {id(weight): nn.Parameter(self.read(weight), requires_grad=False) for weight in self.deferred(module)}
        return copy.deepcopy(module, memo=weights)

    @contextmanager
    def running(self) -> Iterator[Model]:
        """Yield the model with hooks that read each layer's weights before its forward pass and drop them after."""

        def fill(layer: nn.Module, *_: object) -> None:
            for weight in self.deferred(layer):
                weight.data = self.read(weight)

        def empty(layer: nn.Module, *_: object) -> None:
            for weight in self.deferred(layer):
                _drop(weight)

        with ExitStack() as hooks:
            for layer in all_layers_of(self.model):
                hooks.enter_context(layer.register_forward_pre_hook(fill))
                hooks.enter_context(layer.register_forward_hook(empty))
            yield self.model

    def is_intact(self) -> bool:
        """Whether no deferred weight has been replaced, and nothing has been computed from one."""
        tensors = (*self.model.parameters(), *self.model.buffers())
        return not any(any(tensor.stride()) if tensor in self.readers else tensor.sum().isnan() for tensor in tensors)


def _drop(weight: Tensor) -> None:
    weight.data = torch.tensor(torch.nan).expand(weight.shape)
