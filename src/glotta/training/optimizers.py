"""Optimizers. Each group's `lr_factor` relates its rate to the schedule's."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from glotta.recipe import Train, decided


def make_optimizer(train: Train, model: nn.Module) -> Optimizer:
    groups, options = _groups(train, model), {"lr": train.learning_rate, "betas": train.betas}
    return _OPTIMIZERS[train.optimizer](groups, **options)


_OPTIMIZERS: dict[str, Any] = {
    "adamw": lambda groups, **options: torch.optim.AdamW(groups, fused=True, **options),
    "radam": lambda groups, **options: torch.optim.RAdam(groups, decoupled_weight_decay=True, **options),
}


def _groups(train: Train, model: nn.Module) -> list[dict[str, Any]]:
    rate = decided(train.learning_rate)
    inputs = {id(w) for module in model.modules() if isinstance(module, nn.Embedding) for w in module.parameters()}
    head = {id(weight) for weight in model.get_output_embeddings().parameters()}  # type: ignore[operator]
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_embedding = id(weight) in inputs or "trainable_tokens" in name or "lora_embedding" in name
            decay = 0.0 if is_embedding or weight.ndim < 2 else train.weight_decay
            own_rate = train.embedding_learning_rate if is_embedding or id(weight) in head else None
            groups.setdefault((decay, (own_rate or rate) / rate), []).append(weight)
    return [{"params": params, "weight_decay": decay, "lr_factor": factor} for (decay, factor), params in groups.items()]
