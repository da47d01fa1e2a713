"""Merges an adapter with peft's own code, one module at a time where the weights are not in memory."""

import copy
from functools import partial

from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from torch import Tensor, nn

from glotta.exporting.streaming import Streamed


def merged(adapted: Streamed) -> Streamed:
    """The model with its adapter merged in, which consumes `adapted`.

    An adapted module whose weights are deferred is merged again whenever one of them is read.
    """
    tuner, model = adapted.model.base_model, adapted.model.get_base_model()
    result = Streamed(model, dict(adapted.readers))
    for path, module in _adapted_modules(model).items():
        if deferred := adapted.deferred(module):
            hollow = copy.deepcopy(module, memo={id(weight): nn.Parameter(weight.data) for weight in deferred})
            model.set_submodule(path, plain := _holding(tuner, hollow).unload().pop(0))
            for name, weight in plain.named_parameters():
                result.defer(weight, partial(_merged_weight, adapted, module, name))
    tuner.model = model
    tuner.merge_and_unload()
    return result


def _adapted_modules(module: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """The outermost modules that have an adapter, by path."""
    found: dict[str, nn.Module] = {}
    for name, child in module.named_children():
        path = prefix + name
        found |= {path: child} if isinstance(child, BaseTunerLayer) else _adapted_modules(child, f"{path}.")
    return found


def _merged_weight(adapted: Streamed, module: nn.Module, name: str) -> Tensor:
    tuner = _holding(adapted.model.base_model, adapted.copy_of(module))
    return tuner.merge_and_unload().pop(0).get_parameter(name).detach()


def _holding(tuner: BaseTuner, module: nn.Module) -> BaseTuner:
    """Point `tuner` at `module` alone. A tuner merges or unloads whatever model it holds, and returns that."""
    tuner.model = nn.Sequential(module)
    return tuner
