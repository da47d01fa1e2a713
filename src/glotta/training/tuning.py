"""Choosing what changes only speed: the library that multiplies matrices, and whether to compile."""

from typing import TYPE_CHECKING

from glotta.console import log
from glotta.parallel.hardware import DTYPES, use_every_core
from glotta.parallel.peak import can_choose_backend, rates
from glotta.recipe import Recipe
from glotta.training.anatomy import Anatomy, anatomy_of
from glotta.training.defaults import fill
from glotta.training.duration import operations, operations_per_second
from glotta.training.workload import workload_of

if TYPE_CHECKING:
    from glotta.training.plan import Plan

_NARROWEST_MODEL = 256  # in a narrower one, the time goes to calls and not to products
_TRIAL_TOKENS, _TRIAL_WIDTH = 512, 1024
_CLEAR_WIN = 1.15  # well above a trial's noise, so that a machine makes the same choice each time

_COMPILING_SECONDS = 60
_SAVED_BY_COMPILING = {"cpu": 0.03, "other": 0.1}  # of a step's time. Only the first is measured.
_SHORT_ON_ANY_DEVICE = 1e13  # operations


def tuned(plan: "Plan") -> Recipe:
    train, anatomy = plan.recipe.train, anatomy_of(plan.skeleton)
    use_every_core(plan.world.local_size)
    if train.matmul == "onednn" and not can_choose_backend(plan.world.device, DTYPES[train.precision]):
        log.info("train.matmul=onednn has no effect here: it is for fp32 on a CPU, with a PyTorch that has oneDNN.")
    choices = {
        "train.matmul": train.matmul == "auto" and _fastest_backend(plan, anatomy),
        "train.compile": train.compile == "auto" and _repays_compiling(plan, anatomy),
    }
    return fill(plan.recipe, choices)


def _fastest_backend(plan: "Plan", anatomy: Anatomy) -> str:
    device, dtype = plan.world.device, DTYPES[plan.recipe.train.precision]
    if anatomy.hidden < _NARROWEST_MODEL or not can_choose_backend(device, dtype):
        return "default"
    width = min(anatomy.hidden, _TRIAL_WIDTH)
    found = rates(device, dtype, (_TRIAL_TOKENS, width, 2 * width))
    return "onednn" if found["onednn"] > _CLEAR_WIN * found["default"] else "default"


def _repays_compiling(plan: "Plan", anatomy: Anatomy) -> bool:
    """Quantized layers, experts and ZeRO-3's hooks break the graph, and Apple's GPUs compile poorly."""
    world, deepspeed = plan.world, plan.recipe.train.deepspeed
    is_quantized = plan.recipe.model.quantize or getattr(plan.origin.config, "quantization_config", None)
    has_experts = any(matrix.uses > 1 for layer in anatomy.layers for matrix in layer.matrices)
    if is_quantized or has_experts or (deepspeed and deepspeed.stage == 3) or world.device.type == "mps":
        return False
    work = operations(plan, anatomy, workload_of(plan, anatomy)) / world.size
    if work < _SHORT_ON_ANY_DEVICE:
        return False
    seconds = work / operations_per_second(world.device, DTYPES[plan.recipe.train.precision], anatomy.hidden)
    return _SAVED_BY_COMPILING["cpu" if world.device.type == "cpu" else "other"] * seconds > _COMPILING_SECONDS
