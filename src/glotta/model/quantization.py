"""Quantizes frozen weights to 4 or 8 bits with bitsandbytes, layer by layer so that a sharded model is never whole."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from glotta.hardware import give_back_freed_memory
from glotta.model.state_space import step_projections
from glotta.runs import hub

# With the scales: NF4 has a byte for each 64 weights, and a float for each 256 of those.
BYTES_PER_WEIGHT = {"nf4": 0.5 + 1 / 64 + 4 / (64 * 256), "int8": 1.0}
_OUTLIER_THRESHOLD = 6.0  # inputs beyond it are multiplied unquantized (Dettmers et al., 2022)


@cache
def import_bitsandbytes() -> None:
    """Import bitsandbytes, if installed, with the hub offline. Call this before peft makes an adapter and imports it.

    On a CPU with AVX512-BF16 the import fetches a kernel, for the very path that `keep_trainable` turns off.
    """
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would ask for that kernel
    # It would repeat, for every layer and step, that int8 multiplies in fp16.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    if find_spec("bitsandbytes"):
        with hub.offline():
            import bitsandbytes  # noqa: F401


def quantizable(layer: nn.Module) -> dict[str, Any]:
    """The frozen linear maps in one of the model's repeated layers. The embedding and the head stay as they are."""
    read_directly = step_projections(layer)
    return {
        name: module
        for name, module in layer.named_modules()
        if type(module) in (nn.Linear, Conv1D)
        and not module.weight.requires_grad
        and "lora_" not in name
        and module not in read_directly
    }


def quantize(layer: nn.Module, kind: str, compute_type: torch.dtype, device: torch.device) -> None:
    """Replace the layer's frozen linear maps with NF4 or int8 ones on `device`."""
    import_bitsandbytes()
    from bitsandbytes.nn import Int8Params, Linear4bit, Linear8bitLt, Params4bit

    for name, linear in quantizable(layer).items():
        weight = linear.weight.data.T.contiguous() if isinstance(linear, Conv1D) else linear.weight.data
        shape = {"input_features": weight.shape[1], "output_features": len(weight), "bias": False, "device": "meta"}
        if kind == "nf4":
            quantized = Linear4bit(**shape, compute_dtype=compute_type, quant_type="nf4")
            quantized.weight = Params4bit(
                weight.cpu(), requires_grad=False, compress_statistics=True, quant_type="nf4", module=quantized
            )
        else:
            quantized = Linear8bitLt(**shape, has_fp16_weights=False, threshold=_OUTLIER_THRESHOLD)
            quantized.weight = Int8Params(weight.cpu(), requires_grad=False, has_fp16_weights=False)
        quantized.bias = linear.bias
        if linear.bias is not None and linear.bias.requires_grad:
            quantized.__class__ = _with_exact_bias(Linear4bit if kind == "nf4" else Linear8bitLt)
        with hub.offline():  # on an Apple GPU, the first use looks for a kernel there
            layer.set_submodule(name, quantized.to(device))  # moving it is what quantizes it
        if name.endswith("base_layer"):  # an adapter on a Conv1D must know that its weight is no longer transposed
            for module in layer.get_submodule(name.rpartition(".")[0]).modules():
                if "fan_in_fan_out" in vars(module):
                    module.fan_in_fan_out = False  # type: ignore[assignment]
    keep_trainable(layer)
    give_back_freed_memory()


@cache
def _with_exact_bias(kind: Any) -> Any:
    """A subclass that adds its bias itself. bitsandbytes would round it in place, and small updates would be lost."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        bias, self.bias = self.bias, None
        try:
            product = kind.forward(self, x)
        finally:
            self.bias = bias
        return product + bias.to(product.dtype)

    return type(kind.__name__, (kind,), {"forward": forward})


def keep_trainable(model: nn.Module) -> None:
    """Stop bitsandbytes from repacking NF4 weights for inference.

    On a CPU with AVX512-BF16, one forward pass in evaluation mode would repack them. Gradients through them are wrong
    from then on, while the loss looks normal.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]


@contextmanager
def without_outliers(model: nn.Module) -> Iterator[None]:
    """Turn off int8's outlier handling within the block.

    It finds outliers over a whole micro-batch, which a probe would take for a leak between examples.
    """
    states: list[Any] = [module.state for module in model.modules() if hasattr(module, "init_8bit_state")]
    thresholds = [state.threshold for state in states]
    for state in states:
        state.threshold = 0.0
    try:
        yield
    finally:
        for state, threshold in zip(states, thresholds, strict=True):
            state.threshold = threshold
