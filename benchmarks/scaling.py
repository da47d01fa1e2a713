"""What one of many GPUs holds of a 32B model under FSDP2: traced with tensors that have no values, and estimated."""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import glotta
from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from benchmarks.gpu.shapes import QWEN_32B, Shape
from benchmarks.gpu.synthetic import Language, write_records
from benchmarks.gpu.tracing import traced
from benchmarks.gpu.weights import write_config
from glotta.data.example import labelled
from glotta.hardware.world import World
from glotta.parallel.fsdp import Fsdp
from glotta.planning.estimates.workload import Load
from glotta.planning.job import Plan
from glotta.planning.plan import make_plan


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


def measure(job: Job, shape: Shape) -> Figures:
    with tempfile.TemporaryDirectory() as folder, cuda_on_cpu():
        plan = _plan(job, shape, Path(folder), world := World(torch.device("cpu"), size=job.devices))
        load = Load(job.tokens, targets=job.tokens, pairs=job.tokens**2, keys=job.tokens, longest=job.tokens)
        estimate = plan.job.footprint.needed(load)
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=job.devices)
        try:
            return Figures(*_trace(plan, world), estimate)
        finally:
            dist.destroy_process_group()


def _plan(job: Job, shape: Shape, folder: Path, world: World) -> Plan:
    write_config(folder, shape)
    write_records(folder / "text.jsonl", [{"text": Language(shape["vocab_size"]).text(2 * job.tokens)}])
    train = {"strategy": "fsdp", "precision": "bf16", "optimizer": "adamw", "compile": False, "batch_size": job.devices}
    recipe = {
        "output": folder / "run",
        "model": {"base": folder},
        "data": {"train": folder / "text.jsonl", "validation": 0, "max_length": job.tokens},
        "train": train | {"micro_batch_tokens": job.tokens, "activation_checkpointing": job.checkpointing},
        "lora": {"rank": 16} if job.lora else None,
    }
    planned, inputs = make_plan(glotta.load_recipe(recipe), world)
    strategy = replace(planned.strategy, shards=job.shards)
    return Plan(replace(planned, strategy=strategy, footprint=replace(planned.footprint, strategy=strategy)), inputs)


def _trace(plan: Plan, world: World) -> tuple[int, int]:
    """The bytes between steps, and the peak of a step of two micro-batches."""
    strategy = Fsdp(plan.job.strategy, world)
    micro_batch = [(labelled(np.zeros(plan.job.micro_batch_tokens, np.int64)),)]
    with traced(strategy, plan, world) as live:
        moments = [torch.zeros_like(weight) for weight in strategy.trained.values() for _ in range(2)]
        live.peak = between_steps = live.now()
        for is_last in (False, True):
            strategy.backward(micro_batch, 1.0, is_last=is_last)
        del moments
    return between_steps, live.peak


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__).parse_args()
    print("| trains | devices | shards | between steps | traced peak | estimate |\n|---|---|---|---|---|---|")
    for job in JOBS:
        sizes = " | ".join(f"{size / 2**30:.1f}" for size in vars(measure(job, QWEN_32B)).values())
        print(f"| {'LoRA' if job.lora else 'all weights'} | {job.devices} | {job.shards} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
