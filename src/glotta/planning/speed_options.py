"""Choosing what changes only speed: the library that multiplies matrices, and whether to compile."""

from typing import TYPE_CHECKING

from glotta.console import log
from glotta.hardware import DTYPES, can_choose_backend, rates, use_every_core
from glotta.planning.defaults import fill
from glotta.planning.estimates.duration import operations, operations_per_second
from glotta.planning.estimates.layer_costs import ModelCosts, costs_of
from glotta.planning.estimates.workload import workload_of
from glotta.recipe import Recipe

if TYPE_CHECKING:
    from glotta.planning.plan import Plan

_NARROWEST_MODEL = 256  # in a narrower one, the time goes to calls and not to products
_TRIAL_TOKENS, _TRIAL_WIDTH = 512, 1024
_CLEAR_WIN = 1.15  # well above a trial's noise, so that a machine makes the same choice each time

_COMPILING_SECONDS = 60
_SAVED_BY_COMPILING = {"cpu": 0.03, "other": 0.1}  # of a step's time. Only the first is measured.
_SHORT_ON_ANY_DEVICE = 1e13  # operations


def tuned(plan: "Plan") -> Recipe:
    train, costs = plan.recipe.train, costs_of(plan.skeleton)
    use_every_core(plan.world.local_size)
    if train.matmul == "onednn" and not can_choose_backend(plan.world.device, DTYPES[train.precision]):
        log.info("train.matmul=onednn has no effect here: it is for fp32 on a CPU, with a PyTorch that has oneDNN.")
    choices = {
        "train.matmul": train.matmul == "auto" and _fastest_backend(plan, costs),
        "train.compile": train.compile == "auto" and _repays_compiling(plan, costs),
    }
    return fill(plan.recipe, choices)


def _fastest_backend(plan: "Plan", costs: ModelCosts) -> str:
    device, dtype = plan.world.device, DTYPES[plan.recipe.train.precision]
    if costs.hidden < _NARROWEST_MODEL or not can_choose_backend(device, dtype):
        return "default"
    width = min(costs.hidden, _TRIAL_WIDTH)
    found = rates(device, dtype, (_TRIAL_TOKENS, width, 2 * width))
    return "onednn" if found["onednn"] > _CLEAR_WIN * found["default"] else "default"


def _repays_compiling(plan: "Plan", costs: ModelCosts) -> bool:
    """Quantized layers, experts and ZeRO-3's hooks break the graph, and Apple's GPUs compile poorly."""
    world, deepspeed = plan.world, plan.recipe.train.deepspeed
    is_quantized = plan.recipe.model.quantize or getattr(plan.origin.config, "quantization_config", None)
    has_experts = any(matrix.uses > 1 for layer in costs.layers for matrix in layer.matrices)
    if is_quantized or has_experts or (deepspeed and deepspeed.stage == 3) or world.device.type == "mps":
        return False
    work = operations(plan, costs, workload_of(plan, costs)) / world.size
    if work < _SHORT_ON_ANY_DEVICE:
        return False
    seconds = work / operations_per_second(world.device, DTYPES[plan.recipe.train.precision], costs.hidden)
    return _SAVED_BY_COMPILING["cpu" if world.device.type == "cpu" else "other"] * seconds > _COMPILING_SECONDS
