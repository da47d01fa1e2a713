"""Choosing the strategy, activation checkpointing and the micro-batch, so that a job fits and is as fast as it can be."""

from glotta.data.corpus import Corpus
from glotta.model.loading import Model, unwrapped
from glotta.model.origin import Origin
from glotta.parallel.choice import obstacle
from glotta.parallel.world import World
from glotta.recipe import Recipe
from glotta.training.defaults import fill
from glotta.training.memory import footprint

_USABLE_SHARE = 0.8
_CPU_MICRO_BATCH_TOKENS = 1024  # beyond this a CPU gains no speed
_MOST_MICRO_BATCH_TOKENS = 16384
_MICRO_BATCH_STEP = 256


def fitted_to_memory(recipe: Recipe, origin: Origin, skeleton: Model, corpus: Corpus, world: World) -> Recipe:
    """Sharding and checkpointing cost time, so each is chosen only if the smallest micro-batch does not fit without."""
    needs, budget = footprint(recipe, skeleton), recipe.train.micro_batch_tokens
    smallest = max(0 if budget == "auto" else budget, *(source.longest for source in corpus.train))

    def tokens_that_fit(checkpointing: bool) -> int:
        spare = int(_USABLE_SHARE * world.memory) - needs.state(recipe, world.size)
        return spare // needs.per_token(checkpointing=checkpointing)

    is_tight = tokens_that_fit(recipe.train.activation_checkpointing is True) < smallest
    shards = is_tight and world.size > 1 and not obstacle("fsdp", recipe, origin, world)
    recipe = fill(recipe, {"train.strategy": "fsdp" if shards else "ddp"})

    recomputes = tokens_that_fit(False) < smallest and unwrapped(skeleton).supports_gradient_checkpointing
    recipe = fill(recipe, {"train.activation_checkpointing": recomputes})

    fitting = tokens_that_fit(recipe.train.activation_checkpointing is True) // _MICRO_BATCH_STEP * _MICRO_BATCH_STEP
    most = _CPU_MICRO_BATCH_TOKENS if world.device.type == "cpu" else _MOST_MICRO_BATCH_TOKENS
    return fill(recipe, {"train.micro_batch_tokens": max(_MICRO_BATCH_STEP, min(most, fitting))})
