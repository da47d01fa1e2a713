"""Choosing the strategy, activation checkpointing and the micro-batch, so that a job fits and runs fastest."""

from statistics import median_low

import torch

from glotta.data import SHARED_TOKEN_COST, Corpus, shared_lengths, sort_key
from glotta.errors import UserError
from glotta.fastpath import KEPT_KEYS
from glotta.hardware import DTYPES, World
from glotta.kernels import KEPT_TILE_KEYS
from glotta.model import is_stored_quantized, unwrapped
from glotta.optim import OptimizerSpec
from glotta.parallel import StrategySpec
from glotta.planning.defaults import Choices
from glotta.planning.estimates.layer_costs import costs_of
from glotta.planning.estimates.memory import Footprint, weigh
from glotta.planning.estimates.workload import Load
from glotta.planning.inputs import Inputs
from glotta.planning.model_spec import ModelSource
from glotta.recipe import DeepSpeed, Recipe

_USABLE_SHARE = 0.8  # the rest is for the process itself, a GPU's allocator and the estimate's error
_CPU_MICRO_BATCH_TOKENS = 1024
_NARROW_MODEL = 256  # a hidden size at which calls cost more than products
_PREFIXES_IN_A_MICRO_BATCH = 6  # a shared prefix is paid for once in each
_SAMPLED_EXAMPLES = 16
_MOST_MICRO_BATCH_TOKENS = 16384
_MICRO_BATCH_STEP = 256


def check_strategy(
    recipe: Recipe, choices: Choices, source: ModelSource, optimizer: OptimizerSpec, device: torch.device
) -> bool:
    """Refuses a strategy that cannot run this job. Returns whether the job could be sharded."""
    if recipe.train.deepspeed or choices["train.strategy"] == "deepspeed":
        choices["train.strategy"], choices["train.deepspeed"] = "deepspeed", dict(recipe.train.deepspeed or DeepSpeed())
    name, base = choices["train.strategy"], source.base
    obstacles = [
        (device.type == "mps", "an Apple GPU", "Set train.strategy=ddp."),
        (optimizer.is_8bit, f"{optimizer.name}, whose state cannot be sharded", "Set train.optimizer=adamw."),
        (
            is_stored_quantized(source.config),
            "a base that is stored quantized",
            "Give the unquantized base, with model.quantize.",
        ),
        (
            name == "deepspeed" and recipe.model.quantize is not None,
            "model.quantize",
            "Set train.strategy=fsdp, which spreads a quantized model over the devices.",
        ),
        (
            base is not None and base.is_adapter and not recipe.lora,
            "merging an adapter into its base",
            "Add lora to train the adapter on, or set train.strategy=ddp.",
        ),
    ]
    for applies, obstacle, remedy in obstacles:
        if applies and name in ("fsdp", "deepspeed"):
            raise UserError(f"train.strategy={name} does not work with {obstacle}.", remedy)
    return not any(applies for applies, *_ in obstacles)


def fit_memory(
    choices: Choices, inputs: Inputs, optimizer: OptimizerSpec, world: World, *, can_shard: bool
) -> tuple[Footprint, int]:
    """The job's footprint, which holds the chosen strategy, and the tokens in a micro-batch.

    Sharding and checkpointing cost time, so each is chosen only if the smallest micro-batch does not fit without.
    """
    costs, weights = costs_of(inputs.skeleton, inputs.model), weigh(inputs.skeleton, inputs.model)
    longest, prefixes = inputs.corpus.longest, _sampled_prefixes(inputs.corpus)
    budget = choices["train.micro_batch_tokens"]
    smallest = longest if budget == "auto" else max(budget, longest)

    def footprint(shards: int) -> Footprint:
        return Footprint(costs, weights, optimizer, _strategy_so_far(choices, shards), world.device, world.size)

    def fits(tokens: int, shards: int = world.size) -> bool:
        needed, usable = footprint(shards).needed, _USABLE_SHARE * world.memory
        return all(needed(load) <= usable for load in _worst_loads(tokens, longest, prefixes, inputs.batch_size))

    name = choices.choose("train.strategy", "fsdp" if can_shard and world.size > 1 and not fits(smallest) else "ddp")
    can_recompute = unwrapped(inputs.skeleton).supports_gradient_checkpointing
    choices.choose("train.activation_checkpointing", can_recompute and not fits(smallest))
    # Across machines, FSDP2 shards within as few of them as will do, and replicates between those groups.
    groups = [size for size in range(world.local_size, world.size, world.local_size) if world.size % size == 0]
    may_replicate = name == "fsdp" and world.local_size > 1
    shards = next((size for size in groups if may_replicate and fits(smallest, size)), world.size)
    chosen = footprint(shards)
    most = _enough_for_a_cpu(chosen, prefixes) if chosen.is_cpu else _MOST_MICRO_BATCH_TOKENS
    fitting = (tokens for tokens in range(most, 0, -_MICRO_BATCH_STEP) if fits(tokens, shards))
    return chosen, choices.choose("train.micro_batch_tokens", lambda: next(fitting, _MICRO_BATCH_STEP))


def _strategy_so_far(choices: Choices, shards: int) -> StrategySpec:
    """The strategy under the choices made so far. One that is still open counts as off."""
    deepspeed = choices["train.deepspeed"]
    return StrategySpec(
        choices["train.strategy"],
        DTYPES[choices["train.precision"]],
        choices["train.activation_checkpointing"] is True,
        shards,
        DeepSpeed(**deepspeed) if deepspeed else None,
    )


def _worst_loads(tokens: int, longest: int, prefixes: list[int], batch_size: int) -> list[Load]:
    """The costliest micro-batches of `tokens` tokens, in which every token is a target.

    One has the most keys that are kept for the backward pass, and the other the most keys of all. Tiled attention
    keeps most for sequences of a middling length.
    """
    longest = min(tokens, longest)
    shared = min((batch_size - 1) * max(prefixes), (tokens - min(tokens, max(prefixes))) / SHARED_TOKEN_COST)
    keys = {tokens + min(shared, (KEPT_KEYS - 1) * tokens), tokens + shared}
    pairs = {tokens * longest, tokens * min(longest, KEPT_TILE_KEYS)}
    return [Load(tokens, targets=tokens, pairs=each, keys=count, longest=longest) for count in keys for each in pairs]


def _sampled_prefixes(corpus: Corpus) -> list[int]:
    """For each of a few sequences, how many tokens it has in common with the most similar one before it."""
    sample = [
        source[index].segments[0]
        for source in corpus.train
        for index in range(0, len(source), max(1, len(source) // _SAMPLED_EXAMPLES))
    ]
    return shared_lengths(sorted(sample, key=sort_key))


def _enough_for_a_cpu(footprint: Footprint, prefixes: list[int]) -> int:
    """The micro-batch beyond which a CPU gains no speed. It is larger where products are quick, or a prefix long."""
    has_quick_products = footprint.costs.hidden <= _NARROW_MODEL or footprint.strategy.dtype.itemsize == 2
    least = _CPU_MICRO_BATCH_TOKENS * (2 if has_quick_products else 1)
    wanted = min(_PREFIXES_IN_A_MICRO_BATCH * median_low(prefixes), _MOST_MICRO_BATCH_TOKENS)
    return max(least, wanted - wanted % _MICRO_BATCH_STEP)
