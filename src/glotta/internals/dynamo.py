"""Private settings and entry points of `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
from torch import fx
from torch.fx.experimental import _config as shapes

# Dynamo raises these through a back end to steer itself. They are no failures.
SIGNALS = (torch._dynamo.exc.RestartAnalysis, torch._dynamo.exc.SkipFrame)


def inductor(graph: fx.GraphModule, inputs: list[Any], options: dict[str, Any]) -> Callable[..., Any]:
    """The graph as compiled by the default back end."""
    return torch._dynamo.lookup_backend("inductor")(graph, inputs, config_patches=options)  # type: ignore[call-arg]


@contextmanager
def compiling_for_any_length() -> Iterator[None]:
    """Settings under which a function compiles once for all lengths, and fails at once or not at all."""
    with (
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]  # a length may equal another size by chance
        # What it cannot trace, it logs and runs.
        torch._dynamo.config.patch(specialize_float=True, suppress_errors=True),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),  # or that could fail later, uncaught
    ):
        yield
