"""Choosing the strategy, activation checkpointing and the micro-batch, so that a job fits and runs fastest."""

from dataclasses import replace

from glotta.data.corpus import Corpus
from glotta.model.loading import Model, unwrapped
from glotta.model.origin import Origin
from glotta.parallel.choice import obstacle
from glotta.parallel.world import World
from glotta.recipe import Recipe
from glotta.training.defaults import fill
from glotta.training.memory import Footprint
from glotta.training.workload import Load

_USABLE_SHARE = 0.8  # the rest is for the process itself, a GPU's allocator and the estimate's error
_CPU_MICRO_BATCH_TOKENS = 1024  # beyond this a CPU gains no speed
_MOST_MICRO_BATCH_TOKENS = 16384
_MICRO_BATCH_STEP = 256


def fitted_to_memory(recipe: Recipe, origin: Origin, skeleton: Model, corpus: Corpus, world: World) -> Recipe:
    """Sharding and checkpointing cost time, so each is chosen only if the smallest micro-batch does not fit without."""
    footprint, budget = Footprint.of(recipe, origin, skeleton, world), recipe.train.micro_batch_tokens
    longest, usable = max(source.longest for source in corpus.train), _USABLE_SHARE * world.memory
    smallest = max(0 if budget == "auto" else budget, longest)

    def fits(recipe: Recipe, tokens: int) -> bool:
        worst = Load(tokens, targets=tokens, pairs=tokens * min(tokens, longest))
        return replace(footprint, recipe=recipe).needed(worst) <= usable

    shards = not fits(recipe, smallest) and world.size > 1 and not obstacle("fsdp", recipe, origin, world)
    recipe = fill(recipe, {"train.strategy": "fsdp" if shards else "ddp"})

    recomputes = not fits(recipe, smallest) and unwrapped(skeleton).supports_gradient_checkpointing
    recipe = fill(recipe, {"train.activation_checkpointing": recomputes})

    most = _CPU_MICRO_BATCH_TOKENS if world.device.type == "cpu" else _MOST_MICRO_BATCH_TOKENS
    fitting = (tokens for tokens in range(most, 0, -_MICRO_BATCH_STEP) if fits(recipe, tokens))
    return fill(recipe, {"train.micro_batch_tokens": next(fitting, _MICRO_BATCH_STEP)})
