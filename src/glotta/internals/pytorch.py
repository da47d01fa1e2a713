"""Private operators and attributes of PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def cpu_has_amx() -> bool:
    return torch.cpu._is_amx_tile_supported()


def cpu_has_bf16() -> bool:
    """Whether the processor multiplies in bf16, by AVX-512 or by AMX."""
    return torch.cpu._is_avx512_bf16_supported() or cpu_has_amx()


def set_allocator_settings(settings: str) -> None:
    """As PYTORCH_ALLOC_CONF does, but also after PyTorch has read that variable."""
    torch._C._accelerator_setAllocatorSettings(settings)


def has_onednn_linear() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` by oneDNN, which PyTorch's own dispatch does not choose in fp32."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def softmax_backward(upstream: Tensor, probabilities: Tensor) -> Tensor:
    """The gradient of a softmax over the last dimension, in one pass."""
    return torch._softmax_backward_data(upstream, probabilities, -1, probabilities.dtype)


def flash_attention_with_dropout(
    tensors: Sequence[Tensor],
    bounds: Sequence[Tensor],
    longest: Sequence[int],
    *,
    dropout: float,
    causal: bool,
    scale: float | None,
    window: tuple[int, int],
) -> Tensor:
    """The operator under `varlen_attn`, which does not pass dropout on. `tensors` are the query, key and value."""
    options = {"scale": scale, "window_size_left": window[0], "window_size_right": window[1]}
    return torch.ops.aten._flash_attention_forward(*tensors, *bounds, *longest, dropout, causal, False, **options)[0]


def multiply_all(tensors: list[Tensor], factor: float) -> None:
    """Multiplies the tensors in place, in one kernel on a GPU."""
    torch._foreach_mul_(tensors, factor)


def non_persistent_buffers(module: nn.Module) -> set[str]:
    """The names of the module's own buffers that a checkpoint does not hold."""
    return module._non_persistent_buffers_set


def own_parameters(module: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
    """Gives a shallow copy of a module parameters of its own. Assigning one would change the original too."""
    module._parameters = dict(parameters)


@contextmanager
def replacing_parameters(modules: list[nn.Module], replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Inside it, the modules hold `replace(weight)` for each weight. That may be a plain tensor with a gradient."""
    originals = [(own, name, w) for own in (m._parameters for m in modules) for name, w in own.items() if w is not None]
    try:
        for own, name, weight in originals:
            own[name] = replace(weight)  # type: ignore[assignment]
        yield
    finally:
        for own, name, weight in originals:
            own[name] = weight
