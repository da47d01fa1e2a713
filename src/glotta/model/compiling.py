"""`torch.compile`, a layer at a time. Layers that are alike share their code, and every length shares it too."""

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.fx.experimental import _config as shapes

from glotta.console import log
from glotta.errors import first_line
from glotta.model.layers import layers_of
from glotta.model.loading import Model

_OPTIONS: dict[str, Any] = {"fallback_random": True}  # dropout draws the masks that it would draw uncompiled


def compile_layers(model: Model) -> None:
    """The work is done in the first training step. Validation and generation stay uncompiled, so they add none."""
    compiler = _Compiler()
    for layer in layers_of(model):
        layer.forward = compiler.forward_of(layer)  # type: ignore[method-assign]


class _Compiler:
    def __init__(self) -> None:
        self._has_failed = False

    def forward_of(self, layer: nn.Module) -> Callable[..., Any]:
        """Inside the layer's hooks, which sharding and activation checkpointing use."""
        plain = layer.forward
        compiled = torch.compile(plain, dynamic=True, options=_OPTIONS)

        def forward(*arguments: Any, **options: Any) -> Any:
            if layer.training and not self._has_failed:
                try:
                    # A first length that happens to equal another size must not be taken for the same symbol.
                    with shapes.patch(use_duck_shape=False), torch._dynamo.config.patch(specialize_float=True):  # type: ignore[attr-defined]
                        return compiled(*arguments, **options)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self._has_failed = True
                    log.warning("Training goes on without torch.compile, which failed: %s", first_line(error))
            return plain(*arguments, **options)

        return forward
