"""From a plan to a model that is ready to train, on the fastest path that it can take."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from glotta.console import counted, log
from glotta.data import Segment, labelled
from glotta.errors import first_line
from glotta.fastpath import Scorer, Wishes, choose_path, compile_layers, kernels_for
from glotta.hardware import DTYPES, can_choose_backend, describe
from glotta.kernels import is_cuda_like
from glotta.model import Blueprint, Placement, assemble
from glotta.objectives import Causal, Dpo, Masked, Masker, Objective
from glotta.optim import make_optimizer
from glotta.parallel import Strategy, make_strategy
from glotta.planning import Plan
from glotta.recipe import decided
from glotta.vocabulary import fit_damping

_PROBE_VOCABULARY = 4096
_DAMPING_TEXTS, _DAMPING_LENGTH = 12, 192


def build_strategy(plan: Plan) -> Strategy:
    recipe, device = plan.recipe, plan.world.device
    dtype = DTYPES[recipe.train.precision]
    strategy = make_strategy(plan.world, recipe.train, plan.world.from_main(lambda: plan.shards))
    placement = Placement(device, plan.origin.frozen_type(recipe, dtype), strategy.place, strategy.shards_weights)
    model = assemble(recipe, plan.origin, plan.tokenizer, placement)
    scorer = Scorer(model, device, None if dtype == torch.float32 else dtype, plan.tokenizer.tokenizer.pad_token_id)
    blueprint, switch = plan.origin.source, "output_router_logits"
    if isinstance(blueprint, Blueprint) and hasattr(plan.origin.config, switch) and switch not in blueprint.fields:
        log.info("The router's load-balancing loss is added. model.config.%s=false leaves it out.", switch)
        scorer.balance_experts()
    plan.world.barrier()  # loading may take one process far longer than a collective would wait
    strategy.start(objective_for(plan, scorer), partial(make_optimizer, recipe.train, world=plan.world))
    _probe(plan, strategy)
    path = plan.world.from_main(lambda: scorer.path)  # the layout decides how a batch is divided
    if recipe.trains_rows_apart:
        scorer.take(replace(path, trims_last_layer=False))  # the fit reads the head's input at every position
        fit_damping(model, lambda: [strategy.score([(each,)], each_token=True) for each in _some_text(plan)])
    scorer.take(path)
    strategy.finish_setup()
    if recipe.train.compile is True:
        compile_layers(model)
    return strategy


def announce(plan: Plan, strategy: Strategy) -> None:
    train, corpus, world = plan.recipe.train, plan.corpus, plan.world
    total = sum(weight.numel() for weight in plan.skeleton.parameters())
    trained = sum(getattr(weight, "ds_numel", weight.numel()) for weight in strategy.trained.values())
    stored = f" The others are stored in {plan.recipe.model.quantize}." if plan.recipe.model.quantize else ""
    log.info("Model: %s parameters, of which %s train.%s", f"{total:,}", f"{trained:,}", stored)
    log.info(
        "Data: %s of %s, and %s for validation.",
        counted(sum(map(len, corpus.train)), "example"),
        counted(sum(source.tokens for source in corpus.train), "token"),
        f"{sum(map(len, corpus.validation)):,}" if corpus.validation else "none",
    )
    threads = f", {counted(torch.get_num_threads(), 'thread')}" if world.device.type == "cpu" else ""
    spread = f" {world.size} x" * (world.size > 1)
    under = "" if type(strategy) is Strategy else f", under {strategy.name}"
    log.info("Device:%s %s%s, %s%s.", spread, describe(world.device), threads, train.precision, under)
    log.info("Path: %s.", strategy.objective.scorer.path)
    if train.activation_checkpointing:
        log.info("Activation checkpointing is on: it saves memory, for about a third more time.")
    if train.compile:
        log.info("The layers are compiled, which makes the first step slow. train.compile=false leaves that out.")
    if train.precision == "tf32" and world.device.type != "cuda":
        log.info("Only CUDA devices have TF32, so this one computes in fp32.")
    steps = counted(plan.steps, "step")
    log.info("Plan: %s of %s, at a rate of %g, with %s.", steps, train.batch_size, train.learning_rate, train.optimizer)


def wishes_for(plan: Plan, *, can_fuse_lora: bool) -> Wishes:
    train, device = plan.recipe.train, plan.world.device
    may_compile = train.compile is True or "train.compile" in plan.chosen
    return Wishes(
        matmul=decided(train.matmul) if can_choose_backend(device, DTYPES[train.precision]) else "default",
        kernels=kernels_for(device, DTYPES[train.precision], max(source.longest for source in plan.corpus.train)),
        fused_lora=can_fuse_lora,
        fused_norms=True,
        compiled_head=may_compile and is_cuda_like(device) and DTYPES[train.precision].itemsize == 2,
        shared_prefixes=plan.has_prompts,
        trimmed_last_layer=plan.has_prompts and not train.compile,  # one odd layer would double the compiling
    )


def _probe(plan: Plan, strategy: Strategy) -> None:
    """Each pass over sharded weights is a collective, so there all processes must make the same passes."""
    world, encoder, is_sharded = plan.world, plan.tokenizer.encoder, strategy.shards_weights
    ids = [id_ for id_ in range(min(encoder.size, _PROBE_VOCABULARY)) if id_ not in encoder.added]
    length, wishes = decided(plan.recipe.data.max_length), wishes_for(plan, can_fuse_lora=strategy.can_fuse_lora)
    if is_sharded and wishes.compiled_head and (faults := list(filter(None, world.gather(_compiler_fault(plan))))):
        log.info("Not using the compiled loss: %s.", faults[0])
        wishes = replace(wishes, compiled_head=False)
    if reason := strategy.against_trial_gradients:
        log.info("%s, the fast paths are verified by their loss, not their gradients.", reason)
    from_main = world.from_main if is_sharded else None
    with torch.set_grad_enabled(reason is None):
        choose_path(strategy.objective.scorer, ids, length, wishes, trial=strategy.trial, from_main=from_main)


def _compiler_fault(plan: Plan) -> str | None:
    """One machine of several may lack a compiler."""
    try:
        torch.compile(torch.neg)(torch.ones(2, device=plan.world.device))
    except Exception as error:
        return first_line(error)
    return None


def _some_text(plan: Plan) -> Iterator[Segment]:
    """The same on every process and at every resume, since a checkpoint does not hold what is fitted to it."""
    for source in plan.corpus.train:
        count = min(len(source), max(1, _DAMPING_TEXTS // len(plan.corpus.train)))
        for number in range(count):
            tokens = max(source[number * len(source) // count].segments, key=len).tokens
            yield labelled(tokens[:_DAMPING_LENGTH])


def objective_for(plan: Plan, scorer: Scorer) -> Objective:
    train = plan.recipe.train
    if train.objective == "masked":
        return Masked(scorer, Masker.of(plan.tokenizer, decided(train.mask_rate)))
    return Dpo(scorer, decided(train.dpo_beta)) if train.objective == "dpo" else Causal(scorer)
