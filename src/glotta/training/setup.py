"""From a plan to a model that is ready to train, on the fastest path that it can take."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from glotta.console import counted, log
from glotta.data import Corpus, Segment, labelled
from glotta.errors import first_line
from glotta.fastpath import Scorer, Wishes, choose_path, compile_layers, kernels_for, probe_ids
from glotta.hardware import World, describe
from glotta.kernels import is_cuda_like
from glotta.model import Placement, build_model, enable_checkpointing, whole_shape
from glotta.objectives import LossModule
from glotta.optim import LossScale, make_optimizer
from glotta.parallel import StateReader, Strategy, make_strategy
from glotta.planning import Plan
from glotta.runs import SavedCheckpoint
from glotta.training.checkpointing import DAMPING
from glotta.training.microbatching import MicroBatcher
from glotta.training.step import Stepper
from glotta.vocabulary import fit_damping, set_damping

_OUTPUT_PROJECTION = re.compile(r"\.(o_proj|down_proj)(\.weight)?$")
_DAMPING_TEXTS = 12
_DAMPING_LENGTH = 192


def set_up(plan: Plan, world: World, checkpoint: SavedCheckpoint | None = None) -> Stepper:
    """Builds the model under its strategy, with its optimizer, and probes it for its fast paths.

    What the run has settled before its first step comes from `checkpoint`. The weights are restored later.
    """
    job, inputs = plan
    saved = StateReader(checkpoint.files) if checkpoint else None
    spec, dtype, strategy = inputs.model, job.strategy.dtype, make_strategy(job.strategy, world)
    if saved:
        spec = replace(spec, resumed_shapes={name: saved.shape(name) for name in saved.names_under("weights")})
    model = build_model(spec, inputs.tokenizer, Placement(world.device, strategy.place, strategy.shards_weights))
    if job.strategy.activation_checkpointing:
        enable_checkpointing(model)
    autocast = None if dtype == torch.float32 else dtype
    scorer = Scorer(model, world.device, autocast, inputs.tokenizer.tokenizer.pad_token_id)
    if spec.balances_experts:
        log.info("The router's load-balancing loss is added. model.config.output_router_logits=false leaves it out.")
        scorer.balance_experts()
    world.barrier()  # loading may take one process far longer than a collective would wait
    strategy.start(LossModule(scorer, inputs.objective), partial(make_optimizer, job.optimizer, world))

    _probe(plan, world, scorer, strategy)
    path = world.from_main(lambda: scorer.path)  # the layout decides how a batch is divided
    if spec.rows_apart and saved and DAMPING in saved.names_under("fitted"):
        set_damping(model, saved.read(DAMPING))
    elif spec.rows_apart:
        if saved:
            log.info("The checkpoint does not hold the damping of the new rows, so that is fitted again.")
        scorer.take(replace(path, trims_last_layer=False))  # the fit reads the head's input at every position
        fit_damping(
            model, lambda: [strategy.score([(each,)], each_token=True) for each in damping_texts(inputs.corpus)]
        )
    scorer.take(path)
    strategy.finish_setup()
    if job.recipe.model.init == "zero_outputs":  # only now, since the probe would see nothing of such layers
        _zero_outputs(strategy)
    if job.speed.compiles_layers:
        compile_layers(model)

    batcher = MicroBatcher(world, scorer, job.micro_batch_tokens)
    loss_scale = LossScale() if dtype == torch.float16 else None
    return Stepper(world, scorer, inputs.objective, strategy, batcher, inputs.seed, job.optimizer.clip_norm, loss_scale)


def announce(plan: Plan, stepper: Stepper) -> None:
    """Logs the model, the data, the device, the path and the plan."""
    job, inputs = plan
    corpus, world, strategy, precision = inputs.corpus, stepper.world, stepper.strategy, job.precision
    trained = sum(whole_shape(weight).numel() for weight in strategy.trained.values())
    stored = f" The others are stored in {inputs.model.quantize}." if inputs.model.quantize else ""
    log.info("Model: %s parameters, of which %s train.%s", f"{job.footprint.weights.total:,}", f"{trained:,}", stored)
    log.info(
        "Data: %s of %s, and %s for validation.",
        counted(sum(map(len, corpus.train)), "example"),
        counted(sum(source.tokens for source in corpus.train), "token"),
        f"{sum(map(len, corpus.validation)):,}" if corpus.validation else "none",
    )
    threads = f", {counted(torch.get_num_threads(), 'thread')}" if world.device.type == "cpu" else ""
    spread = f" {world.size} x" if world.size > 1 else ""
    under = "" if type(strategy) is Strategy else f", under {strategy.name}"
    log.info("Device:%s %s%s, %s%s.", spread, describe(world.device), threads, precision, under)
    log.info("Path: %s.", stepper.scorer.path)
    if job.strategy.activation_checkpointing:
        log.info("Activation checkpointing is on: it saves memory, for about a third more time.")
    if job.speed.compiles_layers:
        log.info("The layers are compiled, which makes the first step slow. train.compile=false leaves that out.")
    if precision == "tf32" and world.device.type != "cuda":
        log.info("Only CUDA devices have TF32, so this one computes in fp32.")
    steps, optimizer = counted(job.calendar.steps, "step"), job.optimizer
    log.info(
        "Plan: %s of %s, at a rate of %g, with %s.", steps, inputs.batch_size, optimizer.learning_rate, optimizer.name
    )


def wishes_for(plan: Plan, device: torch.device) -> Wishes:
    """The fast paths that suit this job on this device."""
    job, corpus = plan.job, plan.inputs.corpus
    dtype, compiles = job.strategy.dtype, job.speed.compiles_layers
    return Wishes(
        matmul=job.speed.matmul,
        kernels=kernels_for(device, dtype, corpus.longest),
        fused_lora=job.strategy.can_fuse_lora,
        fused_norms=True,
        compiled_head=(compiles or "train.compile" in job.chosen) and is_cuda_like(device) and dtype.itemsize == 2,
        mixers_apart=job.strategy.can_fuse_lora,  # where a module's call gathers weights, all must make as many calls
        shared_prefixes=corpus.has_prompts or any(each.task == "choice" for each in job.recipe.eval),
        shared_dropout=plan.inputs.objective.segments_per_unit == 1,
        trimmed_last_layer=corpus.has_prompts and not compiles,  # one odd layer would double the compiling
    )


def _probe(plan: Plan, world: World, scorer: Scorer, strategy: Strategy) -> None:
    """Put the scorer on its fastest verified path.

    A pass over sharded weights is a collective, so all processes must make the same passes.
    """
    wishes, is_sharded = wishes_for(plan, world.device), strategy.shards_weights
    if is_sharded and wishes.compiled_head and (faults := [*filter(None, world.gather(_compiler_fault(world.device)))]):
        log.info("Not using the compiled loss: %s.", faults[0])
        wishes = replace(wishes, compiled_head=False)
    if reason := strategy.why_no_trial_gradients:
        log.info("%s, the fast paths are verified by their loss, not their gradients.", reason)
    ids, from_main = probe_ids(plan.inputs.tokenizer.encoder), world.from_main if is_sharded else None
    with torch.set_grad_enabled(reason is None):
        choose_path(scorer, ids, plan.inputs.max_length, wishes, trial=strategy.trial, from_main=from_main)


def _zero_outputs(strategy: Strategy) -> None:
    """Makes each layer start as the identity."""
    outputs = [weight for name, weight in strategy.trained.items() if _OUTPUT_PROJECTION.search(name)]
    for weight in outputs:
        strategy.zero(weight)
    if not outputs:
        log.info("model.init=zero_outputs has no effect here: no o_proj or down_proj trains.")


def _compiler_fault(device: torch.device) -> str | None:
    """Why torch.compile fails here, if it does. One machine of several may lack a compiler."""
    try:
        torch.compile(torch.neg)(torch.ones(2, device=device))
    except Exception as error:
        return first_line(error)
    return None


def damping_texts(corpus: Corpus) -> Iterator[Segment]:
    """A few texts to fit the damping to. They must stay the same, since older checkpoints do not hold the fit."""
    for source in corpus.train:
        count = min(len(source), max(1, _DAMPING_TEXTS // len(corpus.train)))
        for number in range(count):
            tokens = max(source[number * len(source) // count].segments, key=len).tokens
            yield labelled(tokens[:_DAMPING_LENGTH])
