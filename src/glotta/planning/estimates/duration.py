"""Roughly how long a run takes: the floating-point operations of its plan, over the rate that the device shows."""

from typing import TYPE_CHECKING

import torch

from glotta.hardware import rates
from glotta.planning.estimates.layer_costs import Layer, ModelCosts
from glotta.planning.estimates.workload import Load, Workload

if TYPE_CHECKING:
    from glotta.planning.plan import Plan

_UTILIZATION = {"cpu": 0.65, "other": 0.45}
_TIMED_SIDE = {"cpu": 512, "other": 4096}  # at most


def operations(plan: "Plan", costs: ModelCosts, workload: Workload) -> float:
    train = plan.recipe.train
    validations = 1 + _validations(plan)
    step = step_operations(costs, workload.step)
    if train.activation_checkpointing:
        step += _through(costs.backward_layers, costs, workload.step)
    total = plan.steps * step + validations * _forward(costs, workload.validation)
    if train.objective == "dpo":  # the reference scores each pair once
        first_epoch = workload.step.times(min(plan.steps, plan.order.steps_per_epoch))
        total += _forward(costs, first_epoch) + _forward(costs, workload.validation)
    return total


def step_operations(costs: ModelCosts, load: Load) -> float:
    return _forward(costs, load) + _backward(costs, load)


def operations_per_second(device: torch.device, dtype: torch.dtype, hidden: int) -> float:
    """What training can expect, from a few products as wide as the model."""
    kind = "cpu" if device.type == "cpu" else "other"
    side = min(hidden, _TIMED_SIDE[kind])
    return _UTILIZATION[kind] * max(rates(device, dtype, (_TIMED_SIDE[kind], side, side)).values())


def _validations(plan: "Plan") -> float:
    """After step 0. Those that fall on one step count twice, which spares going through every step."""
    train = plan.recipe.train
    regular = (plan.steps - 1) // train.eval_every if train.eval_every else 0
    at_epochs = (plan.steps - 1) // plan.order.steps_per_epoch if train.epochs else 0
    return min(plan.steps, regular + at_epochs + 1)


def _forward(costs: ModelCosts, load: Load) -> float:
    return _through(costs.layers, costs, load) + 2 * load.targets * costs.head.size


def _backward(costs: ModelCosts, load: Load) -> float:
    """As much as the forward pass for the inputs' gradients, and as much again for those of weights that learn."""
    layers, head = costs.backward_layers, costs.head
    learning = sum(
        matrix.uses * (matrix.size * matrix.trains + matrix.rank * (matrix.inputs + matrix.outputs))
        for layer in layers
        for matrix in layer.matrices
    )
    of_weights = 2 * load.tokens * learning + len(layers) * _attention(costs, load)
    return _through(layers, costs, load) + of_weights + 2 * load.targets * head.size * (1 + head.trains)


def _through(layers: list[Layer], costs: ModelCosts, load: Load) -> float:
    weights = sum(
        matrix.uses * (matrix.size + matrix.rank * (matrix.inputs + matrix.outputs))
        for layer in layers
        for matrix in layer.matrices
    )
    return 2 * load.tokens * weights + len(layers) * _attention(costs, load)


def _attention(costs: ModelCosts, load: Load) -> float:
    """Two products. A causal mask spares up to half of them, but attention runs about that much slower."""
    return 4 * load.pairs * costs.attention_width
