"""Choosing what changes only speed: the library that multiplies matrices, and whether to compile."""

from dataclasses import dataclass

from glotta.console import log
from glotta.hardware import World, can_choose_backend, fastest_backend, use_every_core
from glotta.model import is_stored_quantized
from glotta.planning.calendar import Calendar
from glotta.planning.defaults import Choices
from glotta.planning.estimates.duration import operations_per_second, run_operations
from glotta.planning.estimates.memory import Footprint
from glotta.planning.estimates.workload import sample_workload
from glotta.planning.inputs import Inputs

_COMPILING_SECONDS = 60  # about what compiling costs
# Shares of a step's time. That on a CPU is measured in fp32.
_SAVED_ON_A_CPU = 0.03
_SAVED_ON_A_GPU = 0.1
_SHORT_ON_ANY_DEVICE = 1e13  # FLOPs below which a run never repays compiling


@dataclass(frozen=True)
class SpeedOptions:
    matmul: str  # the back end of matrix products
    compiles_layers: bool


def choose_speed_options(
    choices: Choices, inputs: Inputs, footprint: Footprint, calendar: Calendar, budget: int, world: World
) -> SpeedOptions:
    """Choose the matmul backend and whether to compile the layers. `budget` is the tokens in a micro-batch."""
    costs, strategy, device = footprint.costs, footprint.strategy, world.device
    use_every_core(world.local_size)
    has_backends = can_choose_backend(device, strategy.dtype)
    if choices["train.matmul"] == "onednn" and not has_backends:
        log.info("train.matmul=onednn has no effect here: it is for fp32 on a CPU, with a PyTorch that has oneDNN.")

    def repays_compiling() -> bool:
        # Experts, ZeRO-3's hooks and quantized layers without an adapter break the graph. Apple's GPUs compile poorly.
        is_quantized = costs.is_quantized or is_stored_quantized(inputs.model.config)
        is_unfused = is_quantized and not all(matrix.rank for matrix in costs.matrices)
        has_experts = any(matrix.uses > 1 for matrix in costs.matrices)
        if is_unfused or has_experts or not strategy.can_fuse_lora or device.type == "mps":
            return False
        workload = sample_workload(inputs, costs, calendar.steps, budget, world.size)
        work = run_operations(workload, calendar, costs, strategy, inputs.objective) / world.size
        if work < _SHORT_ON_ANY_DEVICE:
            return False
        seconds = work / operations_per_second(device, strategy.dtype, costs.hidden)
        saved = _SAVED_ON_A_CPU if device.type == "cpu" else _SAVED_ON_A_GPU
        return saved * seconds > _COMPILING_SECONDS

    matmul = choices.choose("train.matmul", lambda: fastest_backend(device, strategy.dtype, costs.hidden))
    return SpeedOptions(matmul if has_backends else "default", choices.choose("train.compile", repays_compiling))
