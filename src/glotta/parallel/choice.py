"""Creates the strategy that a spec names. Each is imported only when it is used."""

from glotta.hardware import World
from glotta.parallel.strategy import Strategy, StrategySpec


def make_strategy(spec: StrategySpec, world: World) -> Strategy:
    if spec.name == "fsdp":
        from glotta.parallel.fsdp import Fsdp

        return Fsdp(spec, world)
    if spec.name == "deepspeed":
        from glotta.parallel.zero import Zero

        return Zero(spec, world)
    from glotta.parallel.ddp import Ddp

    return Ddp(spec, world) if world.size > 1 else Strategy(spec, world)
