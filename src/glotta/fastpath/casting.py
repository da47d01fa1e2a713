"""Runs a model with its weights cast to a different dtype than they are stored in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from glotta.fastpath.fusing import overlay
from glotta.fastpath.lora import storage_of, stored_tensors
from glotta.internals import pytorch
from glotta.kernels import dequantized
from glotta.model import Model, expert_stacks, layers_of


class _AutocastExperts(nn.Module):
    """Casts experts' weights to the autocast dtype.

    Autocast skips grouped matmuls, which would run in the fp32 that trained weights are kept in.
    """

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x, *args, **kwargs)
        dtype = torch.get_autocast_dtype(x.device.type)
        with pytorch.replacing_parameters([self], lambda weight: weight.to(dtype)):
            return super().forward(x, *args, **kwargs)


class _ExactInt8(nn.Module):
    """Multiplies by the dequantized matrix. bitsandbytes would round the input to 8 bits too."""

    bias: Tensor | None
    in_features: int
    out_features: int

    def forward(self, x: Tensor) -> Tensor:
        def product(x: Tensor, *stored: Tensor) -> Tensor:
            return x @ dequantized("int8", stored, (self.out_features, self.in_features), x.dtype).T

        y = checkpoint(product, x, *stored_tensors(self, "int8"), use_reentrant=False)  # or every matrix would be kept
        return y if self.bias is None else y + self.bias


def trained_experts(model: Model) -> list[nn.Module]:
    """The modules that hold a stack of experts' matrices, if those train."""
    return [
        module for module in model.modules() if any(stack.requires_grad for stack in expert_stacks(module).values())
    ]


def set_autocast_experts(model: Model, cast: bool) -> None:
    overlay(_AutocastExperts, model, trained_experts(model) if cast else [])


@contextmanager
def computing_in_fp32(model: Model) -> Iterator[None]:
    """Run the model in fp32 within the block.

    To save memory, half-precision weights are upcast a layer at a time, and again for the backward pass.
    """
    stored: dict[int, Tensor] = {}  # by the address of its widened copy, while that is in use

    def widened(weight: Tensor) -> Tensor:
        if type(weight) is not nn.Parameter or weight.dtype not in (torch.bfloat16, torch.float16):
            return weight
        copy = nn.Parameter(weight.detach().float(), requires_grad=False)
        stored[copy.untyped_storage().data_ptr()] = weight
        return copy

    def pack(tensor: Tensor) -> tuple[Tensor, tuple | None]:
        weight = stored.get(tensor.untyped_storage().data_ptr())
        return (
            (tensor.detach(), None)
            if weight is None
            else (weight, (tensor.shape, tensor.stride(), tensor.storage_offset()))
        )

    def unpack(packed: tuple[Tensor, tuple | None]) -> Tensor:
        tensor, view = packed
        return tensor if view is None else tensor.detach().float().as_strided(*view)

    def widen_during_calls(part: nn.Module, modules: list[nn.Module]) -> None:
        call = hooks.enter_context(ExitStack())

        def enter(*_: object) -> None:
            call.enter_context(pytorch.replacing_parameters(modules, widened))
            call.callback(stored.clear)

        # Inside the hooks of sharding, which gather the weights and free them.
        hooks.enter_context(part.register_forward_pre_hook(enter))
        hooks.enter_context(part.register_forward_hook(lambda *_: call.close(), prepend=True, always_call=True))

    with ExitStack() as hooks, torch.autograd.graph.saved_tensors_hooks(pack, unpack), _exact_products(model):
        for part, modules in _parts(model).items():
            widen_during_calls(part, modules)
        for table in {model.get_input_embeddings(), *(m for m in model.modules() if isinstance(m, nn.Embedding))}:
            hooks.enter_context(table.register_forward_hook(lambda _, __, rows: rows.float()))
        yield


def _parts(model: Model) -> dict[nn.Module, list[nn.Module]]:
    """Map each module whose call reads weights to the modules that hold them.

    Embeddings are left out: they are too large to upcast.
    """
    wholes = {part: list(part.modules()) for part in (*layers_of(model), model.get_output_embeddings())}
    done = {*model.get_input_embeddings().modules(), *(module for modules in wholes.values() for module in modules)}
    rest = (module for module in model.modules() if module not in done and not isinstance(module, nn.Embedding))
    return wholes | {module: [module] for module in rest if list(module.parameters(recurse=False))}


@contextmanager
def _exact_products(model: Model) -> Iterator[None]:
    """Turn TF32 off, and multiply quantized weights in fp32, within the block."""
    settings: list[tuple[Any, str, Any]] = [(torch.backends.cuda.matmul, "fp32_precision", "ieee")]
    for module in model.modules():
        if hasattr(module, "compute_dtype"):
            settings.append((module, "compute_dtype", torch.float32))
        if state := getattr(module, "quant_state", None):  # the backward pass dequantizes to its type
            settings.append((state, "dtype", torch.float32))
    with ExitStack() as restoring:
        restoring.callback(overlay, _ExactInt8, model, [])
        overlay(_ExactInt8, model, [module for module in model.modules() if storage_of(module) == "int8"])
        for owner, name, value in settings:
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
