"""`torch.compile` for each layer. Identical layers share their compiled code, across all sequence lengths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx, nn

from glotta.console import log
from glotta.errors import first_line
from glotta.internals import dynamo, huggingface
from glotta.model import Model, layers_of

_OPTIONS: dict[str, Any] = {"fallback_random": True}  # dropout draws the masks that it would draw uncompiled


def compile_layers(model: Model) -> None:
    """Wrap each layer in `torch.compile`, for training only.

    Compilation happens in the first training step. Validation and generation stay uncompiled, so they cause none.
    """
    compiler = _Compiler()
    for layer in layers_of(model):
        if getattr(layer, "gradient_checkpointing", False):
            huggingface.wrap_checkpointing(layer, compiler.inside)
        else:
            layer.forward = compiler.forward_of(layer)


class _Compiler:
    """A `torch.compile` backend that uses Inductor, and falls back to eager execution once that fails."""

    def __init__(self) -> None:
        self._has_failed = False

    def forward_of(self, layer: nn.Module) -> Callable[..., Any]:
        """A `forward` for `layer` that is compiled in training mode. It runs inside the hooks that sharding uses."""
        plain = layer.forward
        compiled = self._compiled(plain)
        return lambda *arguments, **options: (compiled if layer.training else plain)(*arguments, **options)

    def inside(self, checkpoint: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `checkpoint` so that the function inside it is compiled.

        Around a checkpoint, torch.compile would silently give up on the whole layer.
        """
        return partial(checkpoint, self._compiled(lambda forward, *arguments: forward(*arguments)))

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(function, dynamic=True, backend=self)

        def run(*arguments: Any, **options: Any) -> Any:
            with dynamo.compiling_for_any_length():
                return compiled(*arguments, **options)

        return run

    def __call__(self, graph: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        """Compile one graph.

        The fallback is per graph, so that a pass that checkpointing repeats runs the same code.
        """
        if not self._has_failed:
            try:
                return dynamo.inductor(graph, inputs, _OPTIONS)
            except dynamo.SIGNALS:
                raise
            except Exception as error:
                self._has_failed = True
                log.warning("Training goes on without torch.compile, which failed: %s", first_line(error))
        return graph.forward
