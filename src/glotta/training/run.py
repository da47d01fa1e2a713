"""Runs training from a recipe to a saved model. Every process runs this code, and the main one does the planning."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from glotta.console import Transcript, log, muted, transcript
from glotta.data import Corpus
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
from glotta.objectives import OBJECTIVES
from glotta.optim import LossScale
from glotta.parallel import Restartable, StateReader, die_with_launcher, launch, sharing_failure
from glotta.planning import Job, Plan, make_plan, open_inputs, require_room
from glotta.portable import advise_on_vllm
from glotta.recipe import Recipe
from glotta.reporting import write_report
from glotta.runs import Identity, Position, RunFolder, SavedCheckpoint, hub
from glotta.training.checkpointing import Checkpointer
from glotta.training.input_files import input_files
from glotta.training.interim.keeping import keep_base, with_models
from glotta.training.loop import Loop
from glotta.training.microbatching import MemoryGuard
from glotta.training.progress.monitor import monitoring
from glotta.training.progress.report_inputs import ReportInputs
from glotta.training.progress.trackers import check_trackers
from glotta.training.result import write_result
from glotta.training.scoring.tests import score_tests
from glotta.training.scoring.validation import (
    consult_objective,
    load_preparation,
    prepare_objective,
    save_preparation,
    validate,
)
from glotta.training.setup import announce, set_up
from glotta.training.start import Start
from glotta.training.step import Stepper
from glotta.training.stopping import explaining_failure, listening_for_stop

_WORKER = "glotta.cli.worker"
_SECONDS_FOR_A_FILE_TO_SHOW = 90  # NFS remembers for a minute that a file was absent


@dataclass(frozen=True)
class RunRequest:
    """What a `train` command asks for."""

    recipe: Recipe
    from_checkpoint: Path | None = None
    restart: bool = False


@dataclass(frozen=True)
class _Decision:
    """What the main process has resolved, and sends to the others."""

    job: Job
    identity: Identity
    start: Start
    checkpoint: SavedCheckpoint | None


def train_run(request: RunRequest, devices: int | None = None) -> RunFolder:
    """Trains or resumes: in this process, as one of torchrun's, or in a process for each of `devices`."""
    run, device = RunFolder(Path(request.recipe.output)), choose_device(request.recipe.train.device, key="train.device")
    use_expandable_segments(device)
    if is_launched():
        die_with_launcher()
        world = join(device)
        if devices not in (None, world.local_size):
            problem = f"--devices is {devices}, and torchrun started {world.local_size} here."
            raise UserError(problem, "Omit --devices.")
        _attempt(request, world, run)
        return run
    world = World.planned(device, devices)
    while True:
        try:
            if world.size > 1:
                _launch_workers(request, world.size)
            else:
                _attempt(request, world, run)
            return run
        except Restartable as failure:
            log.warning("%s The run starts again from its last checkpoint.", failure.problem)
        # A run's own recipe.yaml has the old budget, and any restart has been done.
        recipe = request.recipe.with_values({"train.micro_batch_tokens": "auto"})
        request = replace(request, recipe=recipe, restart=False)
        release_memory()


def _launch_workers(request: RunRequest, processes: int) -> None:
    """Each gets the request and its objective's class, which it imports by name."""
    objective = OBJECTIVES[request.recipe.train.objective]
    if objective.__module__ == "__main__":
        problem = f"The objective {objective.name} is defined in the main script, which other processes cannot import."
        raise UserError(problem, "Move it into a module, or start the script with torchrun.")
    launch(_WORKER, (request, objective), processes)


def _attempt(request: RunRequest, world: World, run: RunFolder) -> None:
    """Plan, set up and train the run once, in this process."""
    plan: Plan | None = None

    def decide() -> _Decision | None:
        nonlocal plan
        check_trackers(request.recipe.log)
        held.enter_context(run.locked())
        run.require_inputs_safe(input_files(request.recipe), restart=request.restart)
        start = Start.find(run, request.from_checkpoint, restart=request.restart)
        recipe = with_models(request.recipe, lambda model, trust: keep_base(model, run, trust, start.continued))
        plan = make_plan(recipe, world, start.earlier)
        if request.restart or not run.is_finished():
            require_room(plan, world)  # before the identity, for which the weights are fetched
        identity = _with_chat_facts(start.named(plan.identity()), plan.inputs.corpus)
        start.require_same_run(identity, plan.inputs.corpus.corrected_keys())
        return None if start.is_finished(identity) else _Decision(plan.job, identity, start, start.checkpoint())

    use_every_core(world.local_size)
    with sharing_failure(world), muted(not world.is_main), ExitStack() as held, transcript() as lines:
        if (decision := world.from_main(decide)) is None:
            log.info("%s is already finished. Its model is in %s.", run.path, run.model)
            return
        hub.remember(world.from_main(hub.answers))  # the same revisions everywhere, and no second wait for the hub
        plan = plan or _follow(decision, world)
        with (
            explaining_failure(plan, world, run),
            allowing_tf32(plan.job.precision == "tf32"),
            without_cudnn_attention(),
        ):
            consult_objective(plan.inputs, plan.job.calendar.steps, world)
            stepper = set_up(plan, world, decision.checkpoint)
            with closing(stepper.strategy):
                announce(plan, stepper)
                guard = _open_run(plan, stepper, decision, lines)
                _train(plan, stepper, guard, decision.checkpoint, run)
        if world.is_main:
            _leave_report(run)
        world.barrier()


def _with_chat_facts(identity: Identity, corpus: Corpus) -> Identity:
    kinds = {source.store.manifest.kind for source in corpus.train + corpus.validation}
    return replace(identity, has_chats=kinds != {"text"}, chat_features=sorted(corpus.features))


def _follow(decision: _Decision, world: World) -> Plan:
    """Build another process's plan from the main one's job, and check that both see the same input files."""
    plan = Plan(decision.job, open_inputs(decision.job, world.device))
    if differences := decision.identity.differences(plan.identity()):
        problem = f"Process {world.rank} sees other files than process 0: {differences[0]}."
        raise UserError(problem, "Make them equal.")
    return plan


def _open_run(plan: Plan, stepper: Stepper, decision: _Decision, lines: Transcript) -> MemoryGuard:
    """Prepare the objective on the starting weights, then reset the run folder to the step that training starts at."""
    world, run, checkpoint = stepper.world, decision.start.run, decision.checkpoint
    guard = MemoryGuard(stepper.batcher, stepper.strategy, decision.identity)
    if checkpoint:
        load_preparation(stepper.objective, checkpoint.run_folder, world)
    guard.run(partial(prepare_objective, stepper, plan.inputs, plan.job.calendar.steps))
    world.from_main(lambda: decision.start.open_folder(guard.identity, checkpoint))
    guard.folder = run
    if world.is_main:
        lines.path = run.path / "train.log"
        save_preparation(stepper.objective, run.path)
    else:
        _require_shared_folder(run, decision.identity, world)
    return guard


def _train(
    plan: Plan, stepper: Stepper, guard: MemoryGuard, checkpoint: SavedCheckpoint | None, run: RunFolder
) -> None:
    job, inputs = plan
    world, held_out = stepper.world, inputs.corpus.validation
    position = _restore(stepper, checkpoint, [source.name for source in inputs.corpus.train])
    report_inputs = ReportInputs(plan, stepper.scorer, run.path)
    world.from_main(lambda: report_inputs.note_start(checkpoint.run_folder if checkpoint else None))
    checkpointer = Checkpointer(run, job.recipe.checkpoint, job.calendar.steps, stepper.strategy, world)
    validation = partial(validate, stepper, held_out, inputs.tokenizer.encoder) if held_out else None
    tests = partial(score_tests, stepper, inputs.tests) if inputs.tests else None
    with listening_for_stop() as stop:
        with (
            monitoring(plan, stepper, guard.identity, run, position.step) as monitor,
            keeping_freed_memory(world.device),
        ):
            loop = Loop(
                job.calendar, job.schedule, inputs.order, stepper, validation, tests, guard, monitor, checkpointer
            )
            loop.run(position, stop)
        monitor.summary(position)
        write_result(stepper, plan, checkpointer.restore_best(), run.model)
        world.from_main(lambda: run.record(guard.identity, finished=True))
    world.from_main(report_inputs.note_end)
    log.info("Finished. The model is in %s.", run.model)
    if world.is_main:
        advise_on_vllm(run.model)


def _restore(stepper: Stepper, checkpoint: SavedCheckpoint | None, sources: list[str]) -> Position:
    """Loads the checkpoint's weights, optimizer state and loss scale, and returns where the run stands."""
    if checkpoint is None:
        return Position(source_tokens=dict.fromkeys(sources, 0))
    stepper.strategy.restore(StateReader(checkpoint.files))
    position = checkpoint.position
    if stepper.loss_scale:
        stepper.loss_scale = LossScale(**position.loss_scale)
    # By place, since a file that has moved goes on under its new name.
    return replace(position, source_tokens=dict(zip(sources, position.source_tokens.values(), strict=True)))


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
