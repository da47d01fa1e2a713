"""Which strategy a recipe gets, and what each cannot do."""

from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.hardware import World
from glotta.model import Origin
from glotta.parallel.strategy import Strategy
from glotta.recipe import Recipe, Train


def make_strategy(world: World, train: Train, shards: int) -> Strategy:
    if train.strategy == "fsdp":
        from glotta.parallel.fsdp import Fsdp

        return Fsdp(world, train, shards)
    if train.strategy == "deepspeed":
        from glotta.parallel.zero import Zero

        return Zero(world, train)
    from glotta.parallel.ddp import Ddp

    return Ddp(world, train) if world.size > 1 else Strategy(world, train)


def obstacle(strategy: str, recipe: Recipe, origin: Origin, world: World) -> str | None:
    """What in the recipe `strategy` cannot work with, and the way out."""
    if strategy not in ("fsdp", "deepspeed"):
        return None
    if world.device.type == "mps":
        return "an Apple GPU.\nSet train.strategy=ddp"
    if recipe.train.optimizer.endswith("8bit"):
        return f"{recipe.train.optimizer}, whose state cannot be sharded.\nSet train.optimizer=adamw"
    if getattr(origin.config, "quantization_config", None):
        return "a base that is stored quantized.\nGive the unquantized base, with model.quantize"
    if strategy == "deepspeed" and recipe.model.quantize:
        return "model.quantize.\nSet train.strategy=fsdp, which spreads a quantized model over the devices"
    if origin.adapter and not recipe.lora:
        return "merging an adapter into its base.\nAdd lora to train the adapter on, or set train.strategy=ddp"
    return None


def require_possible(recipe: Recipe, origin: Origin, world: World) -> None:
    strategy = recipe.train.strategy
    if reason := obstacle(strategy, recipe, origin, world):
        raise UserError(f"train.strategy={strategy} does not work with {reason}.")
    if strategy == "deepspeed":
        require_extra("deepspeed", "train.strategy=deepspeed")
