"""Swaps glotta's kernels into the modules of one model instance. Names, weights and saved files do not change."""

import copy
import inspect
from collections.abc import Iterable
from functools import cache, partial

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from glotta.internals import pytorch
from glotta.kernels import NARROWEST, fused_rms_norm, linear, onednn_mm, plain_rms_norm
from glotta.model import Model, whole_shape


class _OneDnn(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T if isinstance(self, Conv1D) else self.weight, self.bias, onednn_mm)


class _FusedNorm(nn.Module):
    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return fused_rms_norm(x, self.weight, _epsilon(self))


class _FusedOffsetNorm(nn.Module):
    """For a norm whose weight is its scale's difference from 1, as Gemma 3's and Qwen 3.5's are."""

    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return fused_rms_norm(x, 1 + self.weight.float(), _epsilon(self), x.dtype)


_OFFSETS: dict[type[nn.Module], float] = {_FusedNorm: 0.0, _FusedOffsetNorm: 1.0}


def fusable_norms(model: Model) -> dict[nn.Module, type[nn.Module]]:
    """The modules that compute an RMS norm, whatever they are called, each with the fused form that equals it."""
    norms = [module for module in model.modules() if _epsilon(module) and _weight_names(module) == ["weight"]]
    forms = {kind: _fused_form(norm) for kind, norm in {_kind_of(norm): norm for norm in norms}.items()}
    return {norm: form for norm in norms if (form := forms[_kind_of(norm)])}


def set_fused_norms(model: Model, fused: bool) -> None:
    norms = fusable_norms(model) if fused else {}
    for form in _OFFSETS:
        overlay(form, model, [norm for norm in norms if norms[norm] is form])


def set_backend(model: Model, backend: str) -> None:
    """Choose the matmul backend of the model's linear layers. Narrow layers always keep the default."""
    layers = [m for m in model.modules() if backend == "onednn" and own_class(m) in (nn.Linear, Conv1D)]
    overlay(_OneDnn, model, (layer for layer in layers if min(whole_shape(layer.weight)) >= NARROWEST))


def overlay(mixin: type[nn.Module], model: Model, modules: Iterable[nn.Module]) -> None:
    """Give `modules` the forward pass of `mixin`, and take it off every other module of the model."""
    for module in model.modules():
        if isinstance(module, mixin):
            module.__class__ = own_class(module)
    for module in modules:
        module.__class__ = _overlaid(mixin, type(module))  # type: ignore[arg-type]


@cache
def _overlaid(mixin: type, own: type) -> type:
    return type(own.__name__, (mixin, own), {"_own_class": own})


def own_class(module: nn.Module) -> type:
    """The module's class without any overlay."""
    return vars(type(module)).get("_own_class", type(module))


def _weight_names(module: nn.Module) -> list[str]:
    return [name for name, _ in module.named_parameters(recurse=False)]


def _epsilon(module: nn.Module) -> float:
    return getattr(module, "variance_epsilon", None) or getattr(module, "eps", None) or 0.0


def _kind_of(norm: nn.Module) -> tuple[type, torch.Size]:
    return own_class(norm), whole_shape(norm.weight)  # type: ignore[arg-type]


def _fused_form(module: nn.Module) -> type[nn.Module] | None:
    """The fused norm that computes what the module does, if there is one.

    It is tried with random weights, since a new model's constant weights would hide how they are applied.
    """
    kind, shape = _kind_of(module)
    generator, twin = torch.Generator().manual_seed(0), copy.copy(module)
    x, weight = torch.randn(1, 3, shape[-1], generator=generator), torch.randn(shape, generator=generator)
    twin.__class__ = kind
    pytorch.own_parameters(twin, {"weight": nn.Parameter(weight)})
    if len(shape) != 1 or len(inspect.signature(twin.forward).parameters) != 1:  # a gate may be optional
        return None
    try:
        expected, plain = twin.forward(x), partial(plain_rms_norm, x, eps=_epsilon(twin))
        return next((form for form, by in _OFFSETS.items() if expected.allclose(plain(by + weight), atol=1e-5)), None)
    except Exception:  # it takes other shapes
        return None
