"""Splits a model into its repeated layers and the rest, the parts in which it is initialized, moved and sharded."""

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList
from transformers import PreTrainedModel

from glotta.data import random_words
from glotta.internals import huggingface
from glotta.model.wrappers import towers_of

_STREAM = 4  # keeps the seeds of initialization apart from other uses of the run's seed


class NotInitializable(Exception):
    """The model sets some weights only in its constructor, so it cannot be initialized in parts."""


def layers_of(model: nn.Module) -> list[nn.Module]:
    """The language model's repeated layers. Those of a wrapper's towers are not among them."""
    return _repeated(model, set(towers_of(model).values()))


def all_layers_of(model: nn.Module) -> list[nn.Module]:
    """The repeated layers of the language model and of any towers."""
    return _repeated(model, set())


def expert_stacks(module: nn.Module) -> dict[str, torch.Tensor]:
    """The module's own weights that hold a matrix for each expert."""
    weights = module.named_parameters(recurse=False) if hasattr(module, "num_experts") else ()
    return {name: weight for name, weight in weights if len(whole_shape(weight)) == 3}


def outside_layers(model: nn.Module) -> list[nn.Module]:
    inside = {module for layer in layers_of(model) for module in layer.modules()}
    return [module for module in model.modules() if module not in inside]


def whole_shape(weight: torch.Tensor) -> torch.Size:
    """A weight's shape, also where ZeRO-3 has left only a shard of it."""
    return torch.Size(getattr(weight, "ds_shape", weight.shape))


@torch.no_grad()
def initialize(model: PreTrainedModel, modules: list[nn.Module], seed: int, part: int) -> None:
    """Gives these modules of a model on the meta device their random weights, by the model's own rule.

    Each part has a seed of its own, so the weights are the same whether or not the other parts are in memory.
    """
    for module in modules:
        module.to_empty(device="cpu", recurse=False)
    for tensor in _own_floats(modules):
        tensor.fill_(torch.nan)
    chosen = set(modules)
    # A parent may adjust its children, as GPT-2 scales its projections.
    with_parents = {module for module in model.modules() if not chosen.isdisjoint(module.modules())}
    torch.manual_seed(int(random_words(1, seed, _STREAM, part)[0]))
    huggingface.initialize_only(model, _own_tensors(modules), with_parents)
    if model in chosen:
        model.tie_weights()
    if any(tensor.isnan().any() for tensor in _own_floats(modules)):
        raise NotInitializable


def _repeated(module: nn.Module, skipped: set[nn.Module]) -> list[nn.Module]:
    """The entries of the outermost module lists."""
    found: list[nn.Module] = []
    is_list = isinstance(module, nn.ModuleList) and not isinstance(module, ParametrizationList)
    for child in module.children():
        is_layer = is_list and not isinstance(child, nn.ModuleList | nn.Embedding)
        if child not in skipped:
            found += [child] if is_layer else _repeated(child, skipped)
    return found


def _own_tensors(modules: list[nn.Module]) -> list[torch.Tensor]:
    return [tensor for each in modules for tensor in (*each.parameters(recurse=False), *each.buffers(recurse=False))]


def _own_floats(modules: list[nn.Module]) -> list[torch.Tensor]:
    return [tensor for tensor in _own_tensors(modules) if tensor.is_floating_point()]
