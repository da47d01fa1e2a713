"""Writes a checkpoint's weights as a run folder with a model/, on the CPU and without the optimizer's state."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import torch
from torch import Tensor, nn

from glotta.console import log, muted
from glotta.errors import UserError
from glotta.fastpath import Scorer
from glotta.hardware import DTYPES, release_memory
from glotta.model import Model, ModelSpec, Placement, Trust, build_model, save_model, stored_type
from glotta.parallel import StateReader
from glotta.planning import Choices, InputReader
from glotta.recipe import decided
from glotta.reporting import DataSummary
from glotta.runs import RunFolder, hub
from glotta.storage import atomic
from glotta.training.checkpointing import DAMPING
from glotta.training.interim.holding import HeldCheckpoint
from glotta.training.interim.origins import Origins, open_origins, run_of
from glotta.training.result import provenance_of, weights_to_save
from glotta.training.setup import damping_texts
from glotta.vocabulary import CHANGE, fit_damping, set_damping

_CPU = torch.device("cpu")


def write_as_run(held: HeldCheckpoint, folder: Path, trust: Trust) -> None:
    """Fills `folder` as the checkpoint's run would have, had it ended at that step."""
    saved, run = held.saved, RunFolder(folder)
    step, steps = saved.position.step, saved.identity.steps
    history = source.metrics.read() if (source := run_of(saved)) else []
    try:
        with hub.keeping_to(saved.identity.commits), torch.random.fork_rng([]):
            origins = open_origins(saved, trust)
            _write_model(held, origins, run.model)
    except UserError as error:
        raise UserError(f"{saved.folder} cannot be opened: {error.problem}", error.remedy) from None
    release_memory()
    provenance = provenance_of(origins.spec, decided(origins.recipe.train.precision), step)
    replace(provenance, planned_steps=steps if step < steps else None).write(run.model)
    run.metrics.replace([metrics for metrics in history if metrics["step"] <= step])
    if source and (summary := DataSummary.read(source.path)):
        summary.write(folder)
    run.record(replace(saved.identity, recipe=origins.recipe), finished=True)


def _write_model(held: HeldCheckpoint, origins: Origins, folder: Path) -> None:
    state, spec = held.state, origins.spec
    must_fit = bool(spec.rows_apart) and DAMPING not in state.names_under("fitted")
    placement = Placement(_CPU) if must_fit else Placement(_CPU, _free_trained_weights)
    with muted(True):
        model = build_model(_for_writing(spec, state), origins.tokenizer, placement)
    names = {weight: name for name, weight in model.named_parameters() if weight.requires_grad}
    state.require_weights({name: weight.shape for weight, name in names.items()})
    if must_fit:
        _fit_damping_again(model, origins, datetime.fromisoformat(held.saved.identity.started))
    elif spec.rows_apart:
        set_damping(model, state.read(DAMPING))

    def whole(tensor: Tensor) -> Tensor:
        if tensor not in names:
            return tensor.detach()
        # Row changes go into a product, which rounds otherwise at a map's odd address.
        return (state.read if CHANGE in names[tensor] else state.mapped)(f"weights/{names[tensor]}")

    # Rows that are joined, and frozen weights that are widened, would add up to the whole model in memory.
    spills = state.has_pieces or (not spec.lora and len(names) < len(list(model.parameters())))
    with atomic.new_folder(folder) as draft, weights_to_save(model, whole, draft if spills else None) as weights:
        save_model(model, weights, spec, origins.tokenizer, origins.template, draft)


def _for_writing(spec: ModelSpec, state: StateReader) -> ModelSpec:
    """A base that is not written is neither quantized nor converted, so that it stays a memory map."""
    shapes = {name: state.shape(name) for name in state.names_under("weights")}
    if spec.lora and spec.base and not spec.adapter:
        spec = replace(spec, frozen_type=stored_type(spec.base))
    return replace(spec, resumed_shapes=shapes, quantize=None)


def _free_trained_weights(layer: nn.Module) -> None:
    """Leaves the shapes alone of the weights that the checkpoint replaces."""
    for weight in layer.parameters():
        if weight.requires_grad:
            weight.data = weight.new_zeros(()).expand_as(weight)


@torch.no_grad()
def _fit_damping_again(model: Model, origins: Origins, started: datetime) -> None:
    """Fits it on the starting weights and the run's data, as a resume of such a checkpoint does."""
    log.info("The checkpoint does not hold the damping of the new rows, so that is fitted again, on its run's data.")
    recipe = origins.recipe
    with muted(True):
        corpus = InputReader(recipe.with_values({"eval": []})).open(Choices(recipe), started).corpus
    dtype = DTYPES[decided(recipe.train.precision)]
    scorer = Scorer(model.eval(), _CPU, None if dtype == torch.float32 else dtype)
    fit_damping(model, lambda: [scorer([text], summed=False) for text in damping_texts(corpus)])
