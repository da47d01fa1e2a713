"""What one of many GPUs holds of a 32B model under FSDP2: traced with tensors that have no values, and estimated."""

import argparse
import json
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoTokenizer, Qwen2Config

import glotta
from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from benchmarks.gpu.tracing import _as_fused_on_cuda, _fastest_path
from benchmarks.live_bytes import LiveBytes
from glotta.data.example import labelled
from glotta.kernels.head import LogitTransform
from glotta.model.assembly import enable_checkpointing
from glotta.model.layers import layers_of
from glotta.model.scorer import ComputePath, Scorer
from glotta.objectives import Causal
from glotta.parallel.fsdp import Fsdp
from glotta.parallel.world import World
from glotta.recipe import decided
from glotta.training.memory import Footprint
from glotta.training.optimizers import make_optimizer
from glotta.training.plan import Plan, make_plan
from glotta.training.workload import Load

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"  # any will do that is smaller than the model's vocabulary
QWEN_32B: dict[str, Any] = {
    "vocab_size": 152064,
    "hidden_size": 5120,
    "intermediate_size": 27648,
    "num_hidden_layers": 64,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
}


@dataclass(frozen=True)
class Job:
    """In bf16 with AdamW, on full micro-batches of one sequence."""

    devices: int
    shards: int
    lora: bool = False
    checkpointing: bool = True
    tokens: int = 2048


@dataclass(frozen=True)
class Figures:
    between_steps: int
    peak: int
    estimate: float


JOBS = [Job(16, 16), Job(64, 64), Job(64, 16), Job(8, 8, lora=True), Job(64, 64, lora=True)]


def measure(job: Job, shape: dict[str, Any], tokenizer: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder, cuda_on_cpu(), _as_fused_on_cuda():
        plan = _plan(job, shape, tokenizer, Path(folder))
        load = Load(job.tokens, targets=job.tokens, pairs=job.tokens**2, keys=job.tokens, longest=job.tokens)
        estimate = Footprint.of(plan.recipe, plan.origin, plan.skeleton, plan.world, plan.shards).needed(load)
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=job.devices)
        try:
            return Figures(*_trace(plan), estimate)
        finally:
            dist.destroy_process_group()


def _plan(job: Job, shape: dict[str, Any], tokenizer: str, folder: Path) -> Plan:
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    Qwen2Config(**shape, dtype="bfloat16").save_pretrained(folder)
    (folder / "text.jsonl").write_text(json.dumps({"text": "a b " * job.tokens}))
    train = {"strategy": "fsdp", "precision": "bf16", "optimizer": "adamw", "compile": False, "batch_size": job.devices}
    recipe = {
        "output": folder / "run",
        "model": {"base": folder},
        "data": {"train": folder / "text.jsonl", "validation": 0, "max_length": job.tokens},
        "train": train | {"micro_batch_tokens": job.tokens, "activation_checkpointing": job.checkpointing},
        "lora": {"rank": 16} if job.lora else None,
    }
    plan = make_plan(glotta.load_recipe(recipe), World(torch.device("cpu"), size=job.devices))
    return replace(plan, shards=job.shards)


def _trace(plan: Plan) -> tuple[int, int]:
    """The bytes between steps, and the peak of a step of two micro-batches."""
    strategy, path = Fsdp(plan.world, plan.recipe.train, plan.shards), _fastest_path(plan)
    micro_batch = [(labelled(np.zeros(decided(plan.recipe.train.micro_batch_tokens), np.int64)),)]
    with FakeTensorMode(allow_non_fake_inputs=True), LiveBytes() as live:
        _start_without_values(strategy, plan, path)
        moments = [torch.zeros_like(weight) for weight in strategy.trained.values() for _ in range(2)]
        live.peak = between_steps = live.now()
        for is_last in (False, True):
            strategy.backward(micro_batch, 1.0, is_last=is_last)
        del moments
    return between_steps, live.peak


def _start_without_values(strategy: Fsdp, plan: Plan, path: ComputePath) -> None:
    model, train = plan.skeleton, plan.recipe.train
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))
    for layer in layers_of(model):
        strategy.place(layer)
    if train.activation_checkpointing:
        enable_checkpointing(model)
    scorer = Scorer(model.train(), plan.world.device, torch.bfloat16)
    scorer.transform = LogitTransform()  # which it would read from a pass's values
    strategy.start(Causal(scorer), partial(make_optimizer, train, world=plan.world))
    scorer.take(path)


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__).parse_args()
    print("| trains | devices | shards | between steps | traced peak | estimate |\n|---|---|---|---|---|---|")
    for job in JOBS:
        sizes = " | ".join(f"{size / 2**30:.1f}" for size in vars(measure(job, QWEN_32B, TOKENIZER)).values())
        print(f"| {'LoRA' if job.lora else 'all weights'} | {job.devices} | {job.shards} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
