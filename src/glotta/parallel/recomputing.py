"""Modules that would save a copy of a gathered weight for the backward pass, and so keep it whole on every device.

They are checkpointed: they save their input, and run again when the weight is gathered again.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from peft.tuners.lora.layer import ParamWrapper
from torch import nn
from torch.utils.checkpoint import checkpoint


def recompute(layer: nn.Module, saves_copy: Callable[[nn.Module], bool]) -> None:
    for module in _outermost(layer, saves_copy):
        module.forward = partial(_checkpointed, module)


def merges_adapter(module: nn.Module) -> bool:
    """LoRA on experts adds its update to their weights, and multiplies by the sum."""
    return isinstance(module, ParamWrapper)


def _outermost(module: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if is_wanted(child) else _outermost(child, is_wanted)


def _checkpointed(module: nn.Module, *arguments: Any, **options: Any) -> Any:
    return checkpoint(partial(type(module).forward, module, **options), *arguments, use_reentrant=False)
