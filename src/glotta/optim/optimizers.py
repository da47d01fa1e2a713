"""Optimizers. Each group's `lr_factor` relates its rate to the schedule's."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from glotta.console import log
from glotta.hardware import World
from glotta.model import import_bitsandbytes, layers_of, whole_shape
from glotta.optim.muon import Muon
from glotta.vocabulary import CHANGE

_BIAS_OR_NORM = re.compile(r"(bias|norm\.weight)$")  # those of experts and of heads have two dimensions


@dataclass(frozen=True)
class OptimizerSpec:
    name: str  # as `train.optimizer` gives it
    learning_rate: float  # the schedule's peak
    betas: tuple[float, float]
    weight_decay: float
    clip_norm: float
    embedding_learning_rate: float | None
    new_token_learning_rate: float | None
    muon_type: torch.dtype  # in which Muon orthogonalizes

    @property
    def is_8bit(self) -> bool:
        return self.name.endswith("8bit")


def make_optimizer(spec: OptimizerSpec, world: World, model: nn.Module) -> Optimizer:
    groups, rate, betas = _groups(spec, model), spec.learning_rate, spec.betas
    if spec.name == "adamw":
        return torch.optim.AdamW(groups, rate, betas, fused=True)
    if spec.name == "radam":
        return torch.optim.RAdam(groups, rate, betas, decoupled_weight_decay=True)
    if spec.name == "muon":
        return Muon(groups, rate, betas, world, spec.muon_type)

    import_bitsandbytes()
    from glotta.optim.eight_bit import EightBitAdamW

    is_paged = spec.name == "paged_adamw_8bit"
    if is_paged and not groups[0]["params"][0].is_cuda:
        log.info("Paging needs a CUDA device, so the optimizer is the plain 8-bit one.")
        is_paged = False
    return EightBitAdamW(groups, rate, betas, is_paged=is_paged)


def _groups(spec: OptimizerSpec, model: nn.Module) -> list[dict[str, Any]]:
    """The trained weights, grouped by weight decay and rate. Under Muon each matrix is a group of its own."""
    rate = spec.learning_rate
    inputs = {id(w) for module in model.modules() if isinstance(module, nn.Embedding) for w in module.parameters()}
    head = {id(weight) for weight in model.get_output_embeddings().parameters()}  # type: ignore[operator]
    for_muon = _matrices(model) if spec.name == "muon" else set()
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_embedding = id(weight) in inputs or "trainable_tokens" in name or "lora_embedding" in name
            own_rate = spec.embedding_learning_rate if is_embedding or id(weight) in head else None
            if CHANGE in name:
                is_embedding, own_rate = True, spec.new_token_learning_rate or own_rate
            shape = whole_shape(weight)
            is_bias_or_norm = len(shape) < 2 or _BIAS_OR_NORM.search(name)
            settings: dict[str, Any] = {
                "weight_decay": 0.0 if is_embedding or is_bias_or_norm else spec.weight_decay,
                "lr_factor": (own_rate or rate) / rate,
                "is_embedding": is_embedding,
            }
            if id(weight) in for_muon and not (is_embedding or is_bias_or_norm) and min(shape[-2:]) > 1:
                settings |= {"matrix": shape, "name": name}  # a group to itself
            groups.setdefault(tuple(settings.values()), {"params": [], **settings})["params"].append(weight)
    return list(groups.values())


def _matrices(model: nn.Module) -> set[int]:
    """The ids of the weights inside the layers, except those of convolutions, which are not matrices."""
    modules = (module for layer in layers_of(model) for module in layer.modules())
    linear = (
        module
        for module in modules
        if not isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d)
    )
    return {id(weight) for module in linear for weight in module.parameters(recurse=False)}
