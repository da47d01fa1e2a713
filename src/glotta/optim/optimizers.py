"""Optimizers. Each group's `lr_factor` relates its rate to the schedule's."""

import re
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from glotta.console import log
from glotta.hardware import DTYPES, World, best_precision
from glotta.model import import_bitsandbytes, layers_of
from glotta.optim.muon import Muon
from glotta.recipe import Train, decided
from glotta.vocabulary import CHANGE

_BIAS_OR_NORM = re.compile(r"(bias|norm\.weight)$")  # those of experts and of heads have two dimensions


def make_optimizer(train: Train, model: nn.Module, world: World | None = None) -> Optimizer:
    groups, rate, betas = _groups(train, model), decided(train.learning_rate), decided(train.betas)
    if train.optimizer == "adamw":
        return torch.optim.AdamW(groups, rate, betas, fused=True)
    if train.optimizer == "radam":
        return torch.optim.RAdam(groups, rate, betas, decoupled_weight_decay=True)
    if train.optimizer == "muon":
        world = world or World()
        is_exact = train.precision == "fp32"  # not TF32, which rounds as half precision does
        return Muon(groups, rate, betas, world, torch.float32 if is_exact else DTYPES[best_precision(world.device)])

    import_bitsandbytes()
    from glotta.optim.eight_bit import EightBitAdamW

    is_paged = train.optimizer == "paged_adamw_8bit"
    if is_paged and not groups[0]["params"][0].is_cuda:
        log.info("Paging needs a CUDA device, so the optimizer is the plain 8-bit one.")
        is_paged = False
    return EightBitAdamW(groups, rate, betas, is_paged=is_paged)


def _groups(train: Train, model: nn.Module) -> list[dict[str, Any]]:
    rate = decided(train.learning_rate)
    inputs = {id(w) for module in model.modules() if isinstance(module, nn.Embedding) for w in module.parameters()}
    head = {id(weight) for weight in model.get_output_embeddings().parameters()}  # type: ignore[operator]
    for_muon = _matrices(model) if train.optimizer == "muon" else set()
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_embedding = id(weight) in inputs or "trainable_tokens" in name or "lora_embedding" in name
            own_rate = train.embedding_learning_rate if is_embedding or id(weight) in head else None
            if CHANGE in name:
                is_embedding, own_rate = True, train.new_token_learning_rate or own_rate
            shape = torch.Size(getattr(weight, "ds_shape", weight.shape))
            is_bias_or_norm = len(shape) < 2 or _BIAS_OR_NORM.search(name)
            settings: dict[str, Any] = {
                "weight_decay": 0.0 if is_embedding or is_bias_or_norm else train.weight_decay,
                "lr_factor": (own_rate or rate) / rate,
                "is_embedding": is_embedding,
            }
            if id(weight) in for_muon and not (is_embedding or is_bias_or_norm) and min(shape[-2:]) > 1:
                settings |= {"matrix": shape, "name": name}  # a group to itself
            groups.setdefault(tuple(settings.values()), {"params": [], **settings})["params"].append(weight)
    return list(groups.values())


def _matrices(model: nn.Module) -> set[int]:
    """The weights inside the layers, less those of convolutions, which are no matrices."""
    modules = (module for layer in layers_of(model) for module in layer.modules())
    linear = (module for module in modules if not isinstance(module, nn.modules.conv._ConvNd))
    return {id(weight) for module in linear for weight in module.parameters(recurse=False)}
