"""Checkpoints the modules that would save a copy of a gathered weight for the backward pass.

Such a copy keeps the weight whole on every device. A checkpointed module saves only its input, and runs again when
the weight is gathered again.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from peft.tuners.lora.layer import ParamWrapper
from torch import nn
from torch.utils.checkpoint import checkpoint


def recompute(layer: nn.Module, saves_copy: Callable[[nn.Module], bool]) -> None:
    """Apply activation checkpointing to the outermost modules of `layer` for which `saves_copy` is true."""
    for module in _outermost(layer, saves_copy):
        module.forward = partial(_checkpointed, module)


def merges_adapter(module: nn.Module) -> bool:
    """Whether the module is LoRA on experts, which adds its update to their weights and multiplies by the sum."""
    return isinstance(module, ParamWrapper)


def _outermost(module: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if is_wanted(child) else _outermost(child, is_wanted)


def _checkpointed(module: nn.Module, *arguments: Any, **options: Any) -> Any:
    return checkpoint(partial(type(module).forward, module, **options), *arguments, use_reentrant=False)
