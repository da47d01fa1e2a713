"""One attempt at a run, from the recipe to the saved model."""

from functools import partial
from pathlib import Path

import torch

from glotta.console import Transcript, counted, log, transcript
from glotta.errors import GlottaError
from glotta.model.assembly import assemble
from glotta.model.probe import choose_path
from glotta.model.saving import save_model
from glotta.model.scorer import Scorer
from glotta.objectives import Causal, Dpo, Masked, Masker, Objective
from glotta.parallel.hardware import DTYPES, best_device, describe, use_every_core
from glotta.parallel.state import StateReader
from glotta.parallel.strategy import Strategy
from glotta.recipe import Recipe, decided
from glotta.runs import durable
from glotta.runs.checkpoints import Position
from glotta.runs.folder import RunFolder
from glotta.runs.identity import Identity
from glotta.training.checkpointing import Checkpointer
from glotta.training.loop import run_steps
from glotta.training.loss_scale import LossScale
from glotta.training.monitor import monitoring
from glotta.training.optimizers import make_optimizer
from glotta.training.plan import Plan, make_plan
from glotta.training.reference import complete_reference, load_reference, save_reference
from glotta.training.start import Start
from glotta.training.step import Diverged, Stepper
from glotta.training.weights_and_biases import wandb_environment


def train_run(recipe: Recipe, from_checkpoint: Path | None, *, restart: bool) -> RunFolder:
    run = RunFolder(Path(recipe.output))
    if "wandb" in recipe.log.to:
        wandb_environment(recipe.log)  # a missing key should not wait for tokenizing
    elif recipe.log.project or recipe.log.env_file:
        log.info("log.project and log.env_file are not used, since log.to does not have wandb.")
    use_every_core()
    with run.locked(), transcript() as lines:
        start = Start.find(run, from_checkpoint, restart=restart)
        plan = make_plan(recipe, best_device(), start.earlier)
        identity = start.named(plan.identity())
        start.require_same_run(identity)
        if start.is_finished(identity):
            log.info("%s is already finished. Its model is in %s.", run.path, run.model)
            return run
        try:
            with durable.explaining_full_disk(run.path, "Free some space, and run the same command to resume."):
                _train(plan, identity, start, lines)
        except Diverged as error:
            raise GlottaError(f"{error}, so the run has stopped. {_after_divergence(run)}") from None
    return run


def build_strategy(plan: Plan) -> Strategy:
    """The model, ready to train on the fastest path that it can take."""
    recipe, dtype = plan.recipe, DTYPES[plan.recipe.train.precision]
    model = assemble(recipe, plan.origin, plan.tokenizer, dtype, plan.device)
    scorer = Scorer(model, None if dtype == torch.float32 else dtype, plan.tokenizer.tokenizer.pad_token_id)
    strategy = Strategy(_objective(plan, scorer), partial(make_optimizer, recipe.train))
    choose_path(
        scorer,
        lambda segments: strategy.score([(segment,) for segment in segments], each_token=True),
        [id_ for id_ in range(min(plan.tokenizer.encoder.size, 4096)) if id_ not in plan.tokenizer.encoder.added],
        decided(recipe.data.max_length),
        exact=dtype == torch.float32 and recipe.model.quantize != "int8",
    )
    return strategy


def _objective(plan: Plan, scorer: Scorer) -> Objective:
    train = plan.recipe.train
    if train.objective == "masked":
        return Masked(scorer, Masker.of(plan.tokenizer, decided(train.mask_rate)))
    return Dpo(scorer, decided(train.dpo_beta)) if train.objective == "dpo" else Causal(scorer)


def _train(plan: Plan, identity: Identity, start: Start, lines: Transcript) -> None:
    run, checkpoint = start.run, start.checkpoint()
    strategy = build_strategy(plan)
    _announce(plan, strategy)
    if isinstance(objective := strategy.objective, Dpo):
        if checkpoint:
            load_reference(objective, checkpoint.folder.parent.parent)
        complete_reference(objective, strategy, plan)
    if checkpoint:
        strategy.restore(StateReader(checkpoint.files))
    position = checkpoint.position if checkpoint else Position()
    loss_scale = LossScale(**position.loss_scale) if plan.recipe.train.precision == "fp16" else None

    start.open_folder(identity, checkpoint)
    lines.path = run.path / "train.log"
    if isinstance(objective, Dpo):
        save_reference(objective, run.path)
    with monitoring(plan, identity, run, position.step) as monitor:
        stepper = Stepper(strategy, plan.recipe, loss_scale)
        run_steps(plan, position, stepper, monitor, Checkpointer(run, identity, strategy))
    with durable.new_folder(run.model) as draft:
        save_model(
            strategy.objective.scorer.model, plan.tokenizer, plan.tokenizer.template_for(plan.corpus.features), draft
        )
    run.record(identity, finished=True)
    log.info("Finished. The model is in %s.", run.model)


def _announce(plan: Plan, strategy: Strategy) -> None:
    scorer, train, corpus = strategy.objective.scorer, plan.recipe.train, plan.corpus
    total = sum(weight.numel() for weight in plan.skeleton.parameters())
    trained = sum(weight.numel() for weight in strategy.trained.values())
    log.info("Model: %s parameters, of which %s train.", f"{total:,}", f"{trained:,}")
    log.info(
        "Data: %s of %s, and %s for validation.",
        counted(sum(map(len, corpus.train)), "example"),
        counted(sum(source.tokens for source in corpus.train), "token"),
        f"{sum(map(len, corpus.validation)):,}" if corpus.validation else "none",
    )
    threads = f", {counted(torch.get_num_threads(), 'thread')}" if plan.device.type == "cpu" else ""
    log.info("Device: %s%s, %s.", describe(plan.device), threads, train.precision)
    log.info("Path: %s.", scorer.path)
    if train.activation_checkpointing:
        log.info("Activation checkpointing is on: it saves memory, for about a third more time.")
    log.info("Plan: %s of %s, at a rate of %g.", counted(plan.steps, "step"), train.batch_size, train.learning_rate)


def _after_divergence(run: RunFolder) -> str:
    steps = run.checkpoint_steps()
    kept = f"The last checkpoint, {run.checkpoint_at(steps[-1])}, is intact." if steps else "It has no checkpoint yet."
    return f"{kept}\nResume with train.precision=fp32, or lower train.learning_rate and pass --restart."
