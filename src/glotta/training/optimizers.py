"""Optimizers. Each group's `lr_factor` relates its rate to the schedule's."""

import torch
from torch import nn
from torch.optim import Optimizer

from glotta.recipe import Train, decided


def make_optimizer(train: Train, model: nn.Module) -> Optimizer:
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    embeddings = {id(w) for module in model.modules() if isinstance(module, nn.Embedding) for w in module.parameters()}
    groups: dict[float, list[nn.Parameter]] = {}
    for name, weight in trained.items():
        is_exempt = (
            weight.ndim < 2 or id(weight) in embeddings or "trainable_tokens" in name or "lora_embedding" in name
        )
        groups.setdefault(0.0 if is_exempt else train.weight_decay, []).append(weight)
    return torch.optim.AdamW(
        [{"params": weights, "weight_decay": decay, "lr_factor": 1.0} for decay, weights in groups.items()],
        lr=decided(train.learning_rate),
        betas=decided(train.betas),
        fused=True,
    )
