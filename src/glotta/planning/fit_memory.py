"""Choosing the strategy, activation checkpointing and the micro-batch, so that a job fits and runs fastest."""

from dataclasses import replace
from statistics import median_low

from glotta.data import SHARED_TOKEN_COST, Corpus, shared_lengths, sort_key
from glotta.fastpath import KEPT_KEYS
from glotta.hardware import World
from glotta.model import Model, Origin, unwrapped
from glotta.parallel import obstacle
from glotta.planning.defaults import fill
from glotta.planning.estimates.memory import Footprint
from glotta.planning.estimates.workload import Load
from glotta.recipe import Recipe

_USABLE_SHARE = 0.8  # the rest is for the process itself, a GPU's allocator and the estimate's error
_CPU_MICRO_BATCH_TOKENS = 1024  # beyond this a CPU gains no speed, except as `_enough_for_a_cpu` says
_NARROW_MODEL = 256
_PREFIXES_IN_A_MICRO_BATCH, _SAMPLED_EXAMPLES = 6, 16
_MOST_MICRO_BATCH_TOKENS = 16384
_MICRO_BATCH_STEP = 256


def fitted_to_memory(
    recipe: Recipe, origin: Origin, skeleton: Model, corpus: Corpus, world: World
) -> tuple[Recipe, int]:
    """The recipe, and how many devices share one copy of the model under FSDP.

    Sharding and checkpointing cost time, so each is chosen only if the smallest micro-batch does not fit without.
    """
    footprint, budget = Footprint.of(recipe, origin, skeleton, world, world.size), recipe.train.micro_batch_tokens
    longest, usable = max(source.longest for source in corpus.train), _USABLE_SHARE * world.memory
    prefixes = _sampled_prefixes(corpus)
    smallest = max(0 if budget == "auto" else budget, longest)

    def fits(recipe: Recipe, tokens: int, shards: int = world.size) -> bool:
        needed = replace(footprint, recipe=recipe, shards=shards).needed
        return all(needed(load) <= usable for load in _worst_loads(tokens, longest, prefixes, recipe.train.batch_size))

    is_sharded = not fits(recipe, smallest) and world.size > 1 and not obstacle("fsdp", recipe, origin, world)
    recipe = fill(recipe, {"train.strategy": "fsdp" if is_sharded else "ddp"})

    recomputes = not fits(recipe, smallest) and unwrapped(skeleton).supports_gradient_checkpointing
    recipe = fill(recipe, {"train.activation_checkpointing": recomputes})

    groups = [size for size in range(world.local_size, world.size, world.local_size) if world.size % size == 0]
    is_fsdp = recipe.train.strategy == "fsdp" and world.local_size > 1
    shards = next((size for size in groups if is_fsdp and fits(recipe, smallest, size)), world.size)

    most = _enough_for_a_cpu(footprint, prefixes) if footprint.is_cpu else _MOST_MICRO_BATCH_TOKENS
    fitting = (tokens for tokens in range(most, 0, -_MICRO_BATCH_STEP) if fits(recipe, tokens, shards))
    return fill(recipe, {"train.micro_batch_tokens": next(fitting, _MICRO_BATCH_STEP)}), shards


def _worst_loads(tokens: int, longest: int, prefixes: list[int], batch_size: int) -> list[Load]:
    """Full micro-batches in which every token is a target: with the most keys that are kept, and the most of all."""
    longest = min(tokens, longest)
    shared = min((batch_size - 1) * max(prefixes), (tokens - min(tokens, max(prefixes))) / SHARED_TOKEN_COST)
    keys = {tokens + min(shared, (KEPT_KEYS - 1) * tokens), tokens + shared}
    return [Load(tokens, targets=tokens, pairs=tokens * longest, keys=count, longest=longest) for count in keys]


def _sampled_prefixes(corpus: Corpus) -> list[int]:
    """For each of a few sequences, how many tokens it has in common with the most similar one before it."""
    sample = [
        source[index].segments[0]
        for source in corpus.train
        for index in range(0, len(source), max(1, len(source) // _SAMPLED_EXAMPLES))
    ]
    return shared_lengths(sorted(sample, key=sort_key))


def _enough_for_a_cpu(footprint: Footprint, prefixes: list[int]) -> int:
    """A narrow model needs more tokens to outweigh its calls, and a long prefix is paid for once a micro-batch."""
    least = _CPU_MICRO_BATCH_TOKENS * (2 if footprint.costs.hidden <= _NARROW_MODEL else 1)
    wanted = min(_PREFIXES_IN_A_MICRO_BATCH * median_low(prefixes), _MOST_MICRO_BATCH_TOKENS)
    return max(least, wanted - wanted % _MICRO_BATCH_STEP)
