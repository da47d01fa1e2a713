"""What custom autograd functions need for `torch.compile` to trace them correctly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Operation = Callable[..., list[Tensor]]


def unaliased(result: Tensor) -> Tensor:
    """`result`, cloned while compiling, for a custom `forward` to return. The compiler removes the copy.

    PyTorch 2.11 gives zero gradients, silently, if the result comes from an in-place operation or an idle cast.
    """
    return result.clone() if torch.compiler.is_compiling() else result


def opaque(name: str, shapes: Operation) -> Callable[[Operation], Operation]:
    """Makes the compiler call a function as it is. `shapes` gives empty tensors like its results.

    Tracing it would turn sums in place into copies, and keep for the backward pass whatever that computes again.
    """

    def decorate(function: Operation) -> Operation:
        operator = torch.library.custom_op(f"glotta::{name}", function, mutates_args=())
        operator.register_fake(shapes)

        def call(*arguments: Any) -> list[Tensor]:
            return (operator if torch.compiler.is_compiling() else function)(*arguments)

        return call

    return decorate
