"""The memory that a job's steps take on a GPU, from running them on tensors that have shapes and no contents."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

import glotta
from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from benchmarks.gpu.live_bytes import LiveBytes
from glotta.fastpath import fusing
from glotta.fastpath import lora as fused_layers
from glotta.fastpath.packing import PACKED
from glotta.fastpath.scorer import ComputePath, Scorer
from glotta.hardware.world import World
from glotta.kernels import head, lora, norm
from glotta.kernels.head import LogitTransform
from glotta.model.build import enable_checkpointing
from glotta.model.layers import layers_of
from glotta.model.quantization import BYTES_PER_WEIGHT, quantizable
from glotta.objectives.module import LossModule
from glotta.optim.optimizers import make_optimizer
from glotta.parallel.strategy import Strategy
from glotta.planning.job import Plan
from glotta.planning.plan import make_plan
from glotta.recipe.loading import RecipeLike
from glotta.training.microbatching import MicroBatcher
from glotta.training.setup import wishes_for


def traced_peak(recipe: RecipeLike, steps: int = 2) -> int:
    """The most bytes that tensors hold at once in the first steps, on the fastest path. No weights are read.

    What a kernel holds only while it runs is missed, and so is what compiling the layers saves.
    """
    with cuda_on_cpu():
        job, inputs = plan = make_plan(glotta.load_recipe(recipe), world := World(torch.device("cpu")))
        with traced(strategy := Strategy(job.strategy, world), plan, world) as live:
            batcher = MicroBatcher(world, strategy.loss.scorer, job.micro_batch_tokens)
            for step in range(1, min(steps, job.calendar.steps) + 1):
                for micro_batch in batcher.cut(inputs.objective.batch_units(inputs.order.batch_at(step), 0, step)):
                    strategy.backward(micro_batch, 1.0, is_last=True)
                strategy.optimizer.step()
                strategy.optimizer.zero_grad()
    return live.peak


@contextmanager
def traced(strategy: Strategy, plan: Plan, world: World) -> Iterator[LiveBytes]:
    """Starts `strategy` on the plan's skeleton, which is used up, and counts the bytes of what is then run."""
    path = _fastest_path(plan, world.device)
    with _as_fused_on_cuda(plan.inputs.skeleton), FakeTensorMode(allow_non_fake_inputs=True), LiveBytes() as live:
        _start_without_contents(strategy, plan, world, path)
        yield live


class _Quantized(nn.Module):
    """Holds and allocates what a layer of bitsandbytes does. That library's own weights need contents."""

    def __init__(self, linear: nn.Linear, kind: str) -> None:
        super().__init__()
        self.like, self.bias = linear.weight.detach(), None
        size = round(self.like.numel() * BYTES_PER_WEIGHT[kind])
        self.weight = nn.Parameter(torch.empty(size, dtype=torch.uint8), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return _Dequantizing.apply(x.to(self.like.dtype), self.like.shape).to(x.dtype)


class _Dequantizing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: torch.Size) -> Tensor:
        ctx.shape = shape
        return x @ x.new_empty(shape).T

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream @ upstream.new_empty(ctx.shape), None


def _fastest_path(plan: Plan, device: torch.device) -> ComputePath:
    wishes = wishes_for(plan, device)
    can_share = plan.job.footprint.costs.can_share_prefixes(in_pairs=not wishes.shared_dropout)
    return ComputePath(
        "packed",
        PACKED,
        "chunked",
        fused_lora=True,
        fused_norms=True,
        rows_apart=True,
        autocast_experts=True,
        compiled_head=wishes.compiled_head,
        kernel=wishes.kernels[0],
        shares_prefixes=wishes.shared_prefixes and can_share,
        trims_last_layer=wishes.trimmed_last_layer,
    )


def _start_without_contents(strategy: Strategy, plan: Plan, world: World, path: ComputePath) -> None:
    job, inputs = plan
    model, made = inputs.skeleton, dict[Tensor, nn.Parameter]()
    for layer in layers_of(model) if inputs.model.quantize else ():
        for name, linear in quantizable(layer).items():
            layer.set_submodule(name, _Quantized(linear, inputs.model.quantize))
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.is_meta and weight not in made:
                made[weight] = nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad)
            setattr(module, name, made.get(weight, weight))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))
    for layer in layers_of(model):
        strategy.place(layer)
    if job.strategy.activation_checkpointing:
        enable_checkpointing(model)
    dtype = job.strategy.dtype
    scorer = Scorer(model.train(), world.device, None if dtype == torch.float32 else dtype)
    scorer.transform = LogitTransform()  # which it would read from a pass's values
    strategy.start(LossModule(scorer, inputs.objective), partial(make_optimizer, job.optimizer, world))
    scorer.take(path)


@contextmanager
def _as_fused_on_cuda(model: nn.Module) -> Iterator[None]:
    """There, the loss holds a value for each row, PyTorch's norm keeps what glotta's does, and a mask is of bytes."""

    def dropout(x: Tensor, p: float, *_: Any) -> Tensor:
        return torch.native_dropout(x, p, True)[0] if p else x

    def storage(base: nn.Module) -> str | None:
        return "nf4" if isinstance(base, _Quantized) else "dense" if isinstance(base, nn.Linear) else None

    def dequantized(_storage: str, stored: list[Tensor], shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
        return stored[0] if stored[0].is_floating_point() else stored[0].new_empty(shape, dtype=dtype)

    with (
        mock.patch.object(head, "_compiled", return_value=lambda products, *_: products[:, 0].float()),
        mock.patch.object(norm, "is_cuda_like", return_value=False),
        mock.patch.object(fusing, "fusable_norms", return_value=fusing.fusable_norms(model)),  # found by their values
        mock.patch.object(F, "dropout", dropout),
        mock.patch.object(fused_layers, "storage_of", storage),
        mock.patch.object(fused_layers, "stored_tensors", lambda base, _: [base.weight]),
        mock.patch.object(lora, "dequantized", dequantized),
    ):
        yield
