"""What one of many devices holds of a 32B model under FSDP2, traced with tensors that have shapes and no values."""

import argparse

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.live_bytes import LiveBytes
from glotta.data.example import labelled
from glotta.model.layers import layers_of
from glotta.model.scorer import ComputePath, Scorer
from glotta.objectives import Causal
from glotta.parallel.fsdp import Fsdp
from glotta.parallel.world import World
from glotta.recipe import Train

QWEN_32B = {
    "vocab_size": 152064,
    "hidden_size": 5120,
    "intermediate_size": 27648,
    "num_hidden_layers": 64,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
}


def trace(devices: int, tokens: int) -> tuple[int, int]:
    """The bytes between steps, and the peak of a step of two micro-batches: all weights, bf16, checkpointing, AdamW."""
    device = torch.device("cpu")
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=devices)
    strategy = Fsdp(World(device, size=devices), Train(precision="bf16"), devices)
    with FakeTensorMode(allow_non_fake_inputs=True), LiveBytes() as live:
        model = AutoModelForCausalLM.from_config(Qwen2Config(**QWEN_32B), dtype=torch.float32)
        getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)({"use_reentrant": False})
        for layer in layers_of(model):
            strategy.place(layer)
        scorer = Scorer(model, device, torch.bfloat16)
        scorer.take(ComputePath("alone", "sdpa", "plain"))
        strategy.start(Causal(scorer), lambda model: torch.optim.AdamW(model.parameters()))
        moments = [torch.zeros_like(weight) for weight in model.parameters() for _ in range(2)]
        live.peak = resting = live.now()
        for is_last in (False, True):
            strategy.backward([(labelled(np.zeros(tokens, np.int64)),)], 1.0, is_last=is_last)
        del moments
    dist.destroy_process_group()
    return resting, live.peak


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("devices", type=int, nargs="*", default=[16, 64])
    parser.add_argument("--tokens", type=int, default=2048, help="in a micro-batch")
    args = parser.parse_args()
    print("| devices | weights and optimizer state | peak |\n|---|---|---|")
    for devices in args.devices:
        resting, peak = trace(devices, args.tokens)
        print(f"| {devices} | {resting / 2**30:.1f} GiB | {peak / 2**30:.1f} GiB |")


if __name__ == "__main__":
    main()
