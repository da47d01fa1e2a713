"""What an autograd function has to do for `torch.compile` to trace it rightly."""

import torch
from torch import Tensor


def unaliased(result: Tensor) -> Tensor:
    """For a `forward` to return. The compiler removes the copy.

    PyTorch 2.11 gives zero gradients, silently, if the result comes from an in-place operation or an idle cast.
    """
    return result.clone() if torch.compiler.is_compiling() else result
