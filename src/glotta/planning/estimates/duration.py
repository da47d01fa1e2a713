"""Roughly how long a run takes: the floating-point operations of its plan, over the rate that the device shows."""

import torch

from glotta.hardware import rates
from glotta.objectives import Objective
from glotta.parallel import StrategySpec
from glotta.planning.calendar import Calendar
from glotta.planning.estimates.layer_costs import Layer, ModelCosts
from glotta.planning.estimates.workload import Load, Workload

_UTILIZATION = {"cpu": 0.65, "other": 0.45}  # the share of the timed matmul rate that training reaches
_TIMED_SIDE = {"cpu": 512, "other": 4096}  # the largest side of the timed matrices


def run_operations(
    workload: Workload, calendar: Calendar, costs: ModelCosts, strategy: StrategySpec, objective: Objective
) -> float:
    """The operations of a whole run: its steps, its validations and its objective's preparation."""
    step = step_operations(costs, workload.step)
    if strategy.activation_checkpointing:
        step += _through(costs.backward_layers, costs, workload.step)
    total = calendar.steps * step + calendar.validations * _forward(costs, workload.validation)
    if objective.preparation:  # a forward pass over each example that the run meets
        first_epoch = workload.step.times(min(calendar.steps, calendar.steps_per_epoch))
        total += _forward(costs, first_epoch) + _forward(costs, workload.validation)
    return total


def step_operations(costs: ModelCosts, load: Load) -> float:
    """The FLOPs of one forward and backward pass over `load`."""
    return _forward(costs, load) + _backward(costs, load)


def operations_per_second(device: torch.device, dtype: torch.dtype, hidden: int) -> float:
    """The FLOP/s that training can expect, from timing a few matmuls as wide as the model."""
    kind = "cpu" if device.type == "cpu" else "other"
    side = min(hidden, _TIMED_SIDE[kind])
    return _UTILIZATION[kind] * max(rates(device, dtype, (_TIMED_SIDE[kind], side, side)).values())


def _forward(costs: ModelCosts, load: Load) -> float:
    return _through(costs.layers, costs, load) + 2 * load.targets * costs.head.size


def _backward(costs: ModelCosts, load: Load) -> float:
    """The backward pass's FLOPs: a forward pass's worth for input gradients, and another for weights that train."""
    layers, head = costs.backward_layers, costs.head
    learning = sum(
        matrix.uses * ((matrix.size if matrix.trains else 0) + matrix.rank * (matrix.inputs + matrix.outputs))
        for layer in layers
        for matrix in layer.matrices
    )
    of_weights = 2 * load.tokens * learning + len(layers) * _attention(costs, load)
    return _through(layers, costs, load) + of_weights + 2 * load.targets * head.size * (2 if head.trains else 1)


def _through(layers: list[Layer], costs: ModelCosts, load: Load) -> float:
    """The FLOPs of a forward pass through `layers`."""
    weights = sum(
        matrix.uses * (matrix.size + matrix.rank * (matrix.inputs + matrix.outputs))
        for layer in layers
        for matrix in layer.matrices
    )
    return 2 * load.tokens * weights + len(layers) * _attention(costs, load)


def _attention(costs: ModelCosts, load: Load) -> float:
    """The FLOPs of one layer's two attention matmuls.

    A causal mask saves up to half of them, but they run about that much slower.
    """
    return 4 * load.pairs * costs.attention_width
