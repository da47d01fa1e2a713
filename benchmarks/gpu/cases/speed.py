"""The timed jobs: their inputs, and each trainer on the same batches."""

import math
import pickle
from functools import partial
from itertools import product

import numpy as np
from transformers import Trainer

import glotta
from benchmarks.gpu import small
from benchmarks.gpu.bench import Bench, Figures, Skipped
from benchmarks.gpu.cases.memory import against_estimate
from benchmarks.gpu.jobs import inputs_of, job_for
from benchmarks.gpu.meter import STEPS, Meter
from benchmarks.gpu.synthetic import Language, write_records
from benchmarks.gpu.weights import write_config, write_model
from benchmarks.peers import trainer_gpu
from benchmarks.peers.trainer_gpu import Batch, Setting
from glotta.data.example import Example
from glotta.hardware.allocator import use_expandable_segments
from glotta.hardware.devices import choose_device, is_out_of_memory, release_memory
from glotta.hardware.world import World
from glotta.planning.plan import make_plan
from glotta.runs.folder import RunFolder

_MOST_TOKENS_AT_ONCE = 16384  # beyond this a GPU gains no speed


def write_inputs(bench: Bench, name: str) -> Figures:
    """The model, the data, and for the peer the very batches that glotta will make of it."""
    job, base = job_for(bench, name), bench.folder / "base"
    write_model(base, job.shape, bench.device) if job.recipe.model.base else write_config(base, job.shape)
    examples = 2 * STEPS * job.recipe.train.batch_size  # the end of an epoch would bring a checkpoint
    write_records(bench.folder / "data.jsonl", job.records(Language(job.shape["vocab_size"]), examples))
    plan = make_plan(job.recipe, World.planned(choose_device(bench.device), 1))
    plan.identity()  # hashes the weights now, beside other cases, and remembers the hashes
    batches = [[_as_row(example) for example in plan.inputs.order.batch_at(step)] for step in range(1, STEPS + 1)]
    (bench.folder / "batches.pickle").write_bytes(pickle.dumps((plan.job.recipe, batches)))
    return {
        "layers": job.shape["num_hidden_layers"],
        "parameters": sum(w.numel() for w in plan.inputs.skeleton.parameters()),
    }


def time_glotta(bench: Bench, name: str) -> Figures:
    recipe, run = job_for(bench, name).recipe, RunFolder(bench.folder / "run")
    meter = Meter(bench.device, _tokens(_inputs(bench)[1]), lambda: len(run.metrics.read()))
    with small.logged() as lines:
        figures = meter.measure(partial(glotta.train, recipe))
    steps, chosen = run.metrics.read(), run.identity().recipe
    figures |= {
        "flops_per_token": sum(step["flops"] for step in steps) / steps[-1]["tokens"],
        "losses": [step["loss"] for step in steps],
        "chosen": chosen.train.model_dump(include={"micro_batch_tokens", "activation_checkpointing", "compile"}),
        "log": [line for line in lines if not line.startswith("Training  step")],
    }
    peak = max(figures["peak_memory_bytes"], figures["warm_up_peak_memory_bytes"])
    memory = against_estimate(chosen.with_values({"train.steps": STEPS}), peak)
    given_up = small.fallbacks(lines)
    if bench.rehearse:  # there, the peak is the whole process's
        return figures | {"faults": given_up}
    return figures | memory | {"faults": given_up + memory["faults"]}


def time_trainer(bench: Bench, name: str, peer: str) -> Figures:
    """It takes as many tokens at once as fit, and recomputes activations only if few do."""
    job_for(bench, name)  # which is skipped if glotta's side is
    has_liger = trainer_gpu.has_liger(bench.device)
    if peer == "compiled-liger" and not has_liger:
        raise Skipped("Liger needs a GPU and the package liger-kernel")
    use_expandable_segments(choose_device(bench.device))
    setting = Setting(peer != "eager", has_liger and peer != "compiled", bench.card.is_ampere_or_later)
    recipe, batches = _inputs(bench)
    model = trainer_gpu.load_model(inputs_of(bench).folder / "base", recipe, setting)
    fewest = math.ceil(max(_tokens(batches)) / _MOST_TOKENS_AT_ONCE)
    for recomputes, passes in product((False, True), (fewest, 2 * fewest, 4 * fewest)):
        try:
            figures = _time(trainer_gpu.make_trainer(model, recipe, batches, setting, passes, recomputes), batches)
            return figures | {"chosen": vars(setting) | {"passes": passes, "activation_checkpointing": recomputes}}
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        model.zero_grad()
        release_memory()
    raise Skipped("Trainer does not fit this card")


def _time(trainer: Trainer, batches: list[Batch]) -> Figures:
    meter = Meter(trainer.args.device.type, _tokens(batches), lambda: trainer.state.global_step)
    return meter.measure(trainer.train) | {"losses": [line["loss"] for line in trainer.state.log_history]}


def _as_row(example: Example) -> list[np.ndarray]:
    return [np.concatenate([getattr(segment, part) for segment in example.segments]) for part in ("tokens", "labels")]


def _inputs(bench: Bench) -> tuple[glotta.Recipe, list[Batch]]:
    """The recipe with glotta's choices, so that the peer has its rate and its betas, and the batches."""
    return pickle.loads((inputs_of(bench).folder / "batches.pickle").read_bytes())


def _tokens(batches: list[Batch]) -> list[int]:
    return [sum(len(tokens) for tokens, _ in batch) for batch in batches]
