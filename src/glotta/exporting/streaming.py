"""A model whose layers' matrices are read when they are needed, and dropped again."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor, nn

from glotta.hardware import give_back_freed_memory
from glotta.model import Model, layers_of

Reader: TypeAlias = Callable[[], Tensor]  # gives a new fp32 tensor at each call


class NotStreamable(Exception):
    """Why a model has to be held whole."""


@dataclass
class Streamed:
    """A weight that has a reader holds a single NaN, viewed in its shape. Without readers the model is whole.

    So transformers and peft see an ordinary fp32 model on the CPU, and any use of an absent weight shows in the result.
    """

    model: Model
    readers: dict[Tensor, Reader] = field(default_factory=dict)

    def defer(self, weight: Tensor, reader: Reader) -> None:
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
        """The model, each of whose layers has its weights while it is called."""

        def fill(layer: nn.Module, *_: object) -> None:
            for weight in self.deferred(layer):
                weight.data = self.read(weight)

        def empty(layer: nn.Module, *_: object) -> None:
            for weight in self.deferred(layer):
                _drop(weight)

        with ExitStack() as hooks:
            for layer in layers_of(self.model):
                hooks.enter_context(layer.register_forward_pre_hook(fill))
                hooks.enter_context(layer.register_forward_hook(empty))
            yield self.model

    def is_intact(self) -> bool:
        """Whether no absent weight has been replaced, and nothing has been computed from one."""
        tensors = (*self.model.parameters(), *self.model.buffers())
        return not any(any(tensor.stride()) if tensor in self.readers else tensor.sum().isnan() for tensor in tensors)


def _drop(weight: Tensor) -> None:
    weight.data = torch.tensor(torch.nan).expand(weight.shape)
