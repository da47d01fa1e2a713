"""Turns a recipe into a plan in one pass. Each stage uses what the stages before it have decided."""

from datetime import datetime

import torch

from glotta.console import log
from glotta.extras import require_extra
from glotta.hardware import World, best_precision, describe, require_precision
from glotta.planning.calendar import Calendar
from glotta.planning.defaults import Choices, choose_optimizer, choose_schedule
from glotta.planning.fit_memory import check_strategy, fit_memory
from glotta.planning.inputs import InputReader, Inputs
from glotta.planning.job import Job, Plan
from glotta.planning.speed_options import choose_speed_options
from glotta.recipe import Recipe
from glotta.runs import Identity, hub, open_choices


def make_plan(recipe: Recipe, world: World, earlier: Identity | None = None) -> Plan:
    """Resolves every "auto" without loading weights. With `earlier`, whatever that run chose is chosen again."""
    train, device = recipe.train, world.device
    hardware = f"{world.size} x {describe(device)}, {best_precision(device)}"
    started = datetime.fromisoformat(earlier.started) if earlier else datetime.now().replace(microsecond=0)
    choices = Choices(recipe, earlier.choices_for(recipe, hardware) if earlier else None)
    if train.device == "auto":
        choices["train.device"] = device.type
    if not (train.steps or train.tokens):
        choices.choose("train.epochs", 1)
    precision = choices.choose("train.precision", best_precision(device))
    _require_equipped(recipe, device)

    hub.keep_to(earlier.commits if earlier else {})
    reader = InputReader(recipe)
    width, defaults = reader.source.config.get_text_config().hidden_size, reader.objective.defaults
    optimizer = choose_optimizer(recipe, choices, defaults, width=width, has_chats=reader.has_chats, device=device)
    can_shard = check_strategy(recipe, choices, reader.source, optimizer, device)

    inputs = reader.open(choices, started)
    calendar = Calendar.of(train, inputs.order, earlier.steps_for(train) if earlier else None)
    from_scratch = inputs.model.base is None
    schedule = choose_schedule(train, choices, optimizer.learning_rate, calendar.steps, from_scratch=from_scratch)
    footprint, budget = fit_memory(choices, inputs, optimizer, world, can_shard=can_shard)
    _warn_of_idle_devices(train.batch_size, world.size)
    speed = choose_speed_options(choices, inputs, footprint, calendar, budget, world)

    resolved = choices.resolved_recipe()
    job = Job(
        recipe=resolved,
        chosen=_chosen_keys(recipe, resolved, earlier),
        started=started,
        hardware=hardware,
        precision=precision,
        calendar=calendar,
        optimizer=optimizer,
        schedule=schedule,
        strategy=footprint.strategy,
        micro_batch_tokens=budget,
        speed=speed,
        footprint=footprint,
    )
    return Plan(job, inputs)


def open_inputs(job: Job, device: torch.device) -> Inputs:
    """The inputs of a job that another process has planned. Its token stores are in the cache, if that is shared."""
    _require_equipped(job.recipe, device)
    return InputReader(job.recipe).open(Choices(job.recipe), job.started)


def _require_equipped(recipe: Recipe, device: torch.device) -> None:
    """Refuses a recipe for which this machine lacks the precision or an optional package."""
    require_precision(recipe.train.precision, device)
    if recipe.train.deepspeed or recipe.train.strategy == "deepspeed":
        require_extra("deepspeed", "train.strategy=deepspeed")
    if recipe.model.quantize:
        require_extra("quant", "model.quantize")
    if recipe.train.optimizer.endswith("8bit"):
        require_extra("quant", f"train.optimizer={recipe.train.optimizer}")


def _warn_of_idle_devices(batch_size: int, devices: int) -> None:
    if devices > batch_size:
        log.warning(
            "A batch of %d leaves %d of the %d devices idle, unless its examples hold several documents. "
            "Set train.batch_size to a multiple of %d.",
            *(batch_size, devices - batch_size, devices, devices),
        )


def _chosen_keys(recipe: Recipe, resolved: Recipe, earlier: Identity | None) -> tuple[str, ...]:
    """The keys that glotta chose. An earlier choice stays one when the run's own recipe.yaml is what is run."""
    chosen = open_choices(recipe)
    if earlier:
        before, now = earlier.recipe.flat(), resolved.flat()
        chosen += [key for key in earlier.chosen if key not in chosen and before[key] == now.get(key)]
    return tuple(chosen)
