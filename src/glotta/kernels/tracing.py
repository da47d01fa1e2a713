"""A workaround that custom autograd functions need for `torch.compile` to trace them correctly."""

import torch
from torch import Tensor


def unaliased(result: Tensor) -> Tensor:
    """`result`, cloned while compiling, for a custom `forward` to return. The compiler removes the copy.

    PyTorch 2.11 gives zero gradients, silently, if the result comes from an in-place operation or an idle cast.
    """
    return result.clone() if torch.compiler.is_compiling() else result
