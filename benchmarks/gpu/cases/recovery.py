"""A run that runs out of memory with `micro_batch_tokens: auto`, against one that has enough."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import glotta
from benchmarks.gpu import small
from benchmarks.gpu.bench import Bench, Figures, faults
from benchmarks.gpu.synthetic import Language, write_records
from benchmarks.gpu.weights import write_model

_SHARE = 0.6  # of the memory that the run would take
_TOLERANCE = 0.005


def run_out_of_memory(bench: Bench) -> Figures:
    shape, batch_size = small.shape_for(bench), 24 if bench.rehearse else 128
    chats = Language(shape["vocab_size"]).chats(batch_size, small.chats_for(bench))
    base, data = write_model(bench.folder / "base", shape), write_records(bench.folder / "data.jsonl", chats)
    recipe = bench.recipe(base, data, lora={}, train={"steps": 4, "batch_size": batch_size, "learning_rate": 2e-3})
    expected = small.losses_of(glotta.train(recipe, [f"output={bench.folder / 'roomy'}"]).folder)
    with small.logged() as lines, _shrinking_cpu() if bench.rehearse else _shrinking_gpu():
        losses = small.losses_of(glotta.train(recipe).folder)
    said, error = [line for line in lines if "Out of memory" in line], np.abs(np.divide(losses, expected) - 1).max()
    return {"said": said, "loss_error": float(error)} | faults(
        {"the log does not say that memory ran out": not said, "the losses changed": not error <= _TOLERANCE}
    )


@contextmanager
def _shrinking_gpu() -> Iterator[None]:
    """The limit comes after the first step, so that no plan can allow for it."""
    share = _SHARE * torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(0).total_memory

    def shrink(*_: object) -> None:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(share)

    with register_optimizer_step_post_hook(shrink):
        yield


@contextmanager
def _shrinking_cpu() -> Iterator[None]:
    """A CPU has no such limit, so here a layer raises a GPU's error when it gets too many tokens."""
    most, has_stepped = 0, False

    def note_step(*_: object) -> None:
        nonlocal has_stepped
        has_stepped = True

    def allocate(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        nonlocal most
        if type(module).__name__ == "LlamaDecoderLayer":
            if not has_stepped:
                most = max(most, arguments[0].numel())
            elif arguments[0].numel() > _SHARE * most:
                raise torch.OutOfMemoryError("CUDA out of memory.")

    with register_optimizer_step_post_hook(note_step), register_module_forward_pre_hook(allocate):
        yield
