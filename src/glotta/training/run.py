"""One attempt at a run, from the recipe to the saved model. Every process goes through it; the main one leads."""

import json
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from glotta.console import Transcript, log, muted, transcript
from glotta.errors import UserError, first_line
from glotta.hardware import (
    World,
    allowing_tf32,
    choose_device,
    is_launched,
    join,
    keeping_freed_memory,
    release_memory,
    use_every_core,
    use_expandable_segments,
)
from glotta.kernels import without_cudnn_attention
from glotta.objectives import Dpo
from glotta.optim import LossScale
from glotta.parallel import Restartable, StateReader, Strategy, die_with_launcher, launch, sharing_failure
from glotta.planning import Plan, make_plan
from glotta.recipe import Recipe
from glotta.reporting import write_report
from glotta.runs import Identity, Position, RunFolder, SavedCheckpoint, hub
from glotta.training.checkpointing import Checkpointer
from glotta.training.explanations import explaining_failure, require_fitting
from glotta.training.loop import run_steps
from glotta.training.progress.monitor import monitoring
from glotta.training.progress.report_inputs import Witness
from glotta.training.progress.weights_and_biases import wandb_environment
from glotta.training.reference import complete_reference, load_reference, save_reference
from glotta.training.result import write_result
from glotta.training.setup import announce, build_strategy
from glotta.training.shrinking import Shrinker
from glotta.training.start import Start
from glotta.training.step import Stepper
from glotta.training.stopping import listening_for_stop

_SECONDS_FOR_A_FILE_TO_SHOW = 90  # NFS remembers for a minute that a file was absent


def train_run(
    recipe: Recipe,
    devices: int | None,
    from_checkpoint: Path | None,
    *,
    restart: bool,
) -> RunFolder:
    run, device = RunFolder(Path(recipe.output)), choose_device(recipe.train.device, key="train.device")
    use_expandable_segments(device)
    if is_launched():
        die_with_launcher()
        world = join(device)
        if devices not in (None, world.local_size):
            raise UserError(f"--devices is {devices}, and torchrun started {world.local_size} here.", "Omit --devices.")
        _attempt(recipe, world, run, from_checkpoint, restart=restart)
        return run
    world = World.planned(device, devices)
    while True:
        try:
            if world.size > 1:
                _relaunch(recipe, world.size, from_checkpoint, restart=restart)
            else:
                _attempt(recipe, world, run, from_checkpoint, restart=restart)
            return run
        except Restartable as failure:
            log.warning("%s The run starts again from its last checkpoint.", failure.cause)
        restart = False  # that has been done
        recipe = recipe.with_values({"train.micro_batch_tokens": "auto"})  # a run's recipe.yaml has the old choice
        release_memory()


def _relaunch(recipe: Recipe, processes: int, from_checkpoint: Path | None, *, restart: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.json")
        path.write_text(json.dumps(recipe.model_dump(mode="json", exclude_unset=True), ensure_ascii=False), "utf-8")
        options = ["--restart"] * restart + (["--from", str(from_checkpoint)] if from_checkpoint else [])
        launch(["train", str(path), *options], processes)


def _attempt(
    recipe: Recipe,
    world: World,
    run: RunFolder,
    from_checkpoint: Path | None,
    *,
    restart: bool,
) -> None:
    plans: list[Plan] = []

    def lead() -> tuple[Start, Identity, SavedCheckpoint | None] | None:
        _check_trackers(recipe)
        held.enter_context(run.locked())
        start = Start.find(run, from_checkpoint, restart=restart)
        plans.append(make_plan(recipe, world, start.earlier))
        if restart or not run.is_finished():
            require_fitting(plans[0])  # before the identity, for which the weights are fetched
        start.require_same_run(identity := start.named(plans[0].identity()))
        return None if start.is_finished(identity) else (start, identity, start.checkpoint())

    use_every_core(world.local_size)
    with sharing_failure(world), muted(not world.is_main), ExitStack() as held, transcript() as lines:
        if (decision := world.from_main(lead)) is None:
            log.info("%s is already finished. Its model is in %s.", run.path, run.model)
            return
        start, identity, checkpoint = decision
        hub.remember(world.from_main(hub.answers))  # the same revisions everywhere, and no second wait for the hub
        plan = plans[0] if world.is_main else _follow(identity, world)
        with (
            explaining_failure(plan, run),
            allowing_tf32(plan.recipe.train.precision == "tf32"),
            without_cudnn_attention(),
            closing(build_strategy(plan)) as strategy,
        ):
            _train(plan, strategy, identity, start, checkpoint, lines)
        if world.is_main:
            _leave_report(run)
        world.barrier()


def _check_trackers(recipe: Recipe) -> None:
    if "wandb" in recipe.log.to:
        wandb_environment(recipe.log)  # a missing key should not wait for tokenizing
    elif recipe.log.project or recipe.log.env_file:
        log.info("log.project and log.env_file are not used, since log.to does not have wandb.")


def _follow(identity: Identity, world: World) -> Plan:
    """The main process's plan. Its token stores are in the cache by now, if this machine shares that."""
    plan = make_plan(identity.recipe, world, identity)
    if differences := identity.differences(plan.identity()):
        raise UserError(f"Process {world.rank} sees other files than process 0: {differences[0]}.", "Make them equal.")
    return plan


def _train(
    plan: Plan,
    strategy: Strategy,
    identity: Identity,
    start: Start,
    checkpoint: SavedCheckpoint | None,
    lines: Transcript,
) -> None:
    run, world = start.run, plan.world
    announce(plan, strategy)
    shrinker = Shrinker(strategy, identity)
    if isinstance(objective := strategy.objective, Dpo):
        if checkpoint:
            objective.reference = world.from_main(lambda: load_reference(checkpoint.folder.parent.parent))
        shrinker.fitting(partial(complete_reference, objective, strategy, plan))

    world.from_main(lambda: start.open_folder(shrinker.identity, checkpoint))
    shrinker.run = run
    if world.is_main:
        lines.path = run.path / "train.log"
        if isinstance(objective, Dpo):
            save_reference(objective.reference, run.path)
    else:
        _require_shared_folder(run, identity, world)
    if checkpoint:
        strategy.restore(StateReader(checkpoint.files))
    position = checkpoint.position if checkpoint else Position()
    names = [source.name for source in plan.corpus.train]  # a moved file goes on under its new name
    position.source_tokens = dict(zip(names, list(position.source_tokens.values()) or [0] * len(names), strict=True))
    loss_scale = LossScale(**position.loss_scale) if plan.recipe.train.precision == "fp16" else None

    witness = Witness(plan, strategy, run.path)
    world.from_main(lambda: witness.note_start(checkpoint))
    checkpointer = Checkpointer(run, plan.recipe.checkpoint, plan.steps, strategy)
    stepper, shares = Stepper(strategy, plan.recipe.seed, loss_scale), objective.scorer.path.shares_prefixes
    with listening_for_stop() as stop:
        with (
            monitoring(plan, identity, run, position.step, shares_prefixes=shares) as monitor,
            keeping_freed_memory(world.device),
        ):
            run_steps(plan, position, stepper, shrinker, monitor, checkpointer, stop)
        monitor.summary(position)
        checkpointer.restore_best()
        write_result(plan, strategy, run.model)
        world.from_main(lambda: run.record(shrinker.identity, finished=True))
    world.from_main(witness.note_end)
    log.info("Finished. The model is in %s.", run.model)


def _require_shared_folder(run: RunFolder, identity: Identity, world: World) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_A_FILE_TO_SHOW
    while getattr(run.identity(), "name", None) != identity.name:
        if time.monotonic() > deadline:
            raise UserError(
                f"Process {world.rank} cannot see {run.path}.", "Put output on a disk that all machines share."
            )
        time.sleep(1)


def _leave_report(run: RunFolder) -> None:
    try:
        log.info("The report is %s.", write_report([run.path]))
    except Exception as error:  # the model is saved, and nothing about a report is worth failing for
        log.warning("There is no report: %s\nTry `glotta report %s`.", first_line(error), run.path)
