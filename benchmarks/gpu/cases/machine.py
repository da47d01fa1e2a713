"""The card, and the software around it."""

from dataclasses import asdict

import psutil
import torch

from benchmarks import machine
from benchmarks.gpu.bench import GB, Bench, Card, Figures, Skipped
from glotta.errors import UserError
from glotta.hardware.devices import choose_device
from glotta.hardware.peak import rates

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "triton", "bitsandbytes", "liger-kernel")


def describe(bench: Bench) -> Figures:
    try:
        device = choose_device(bench.device)
    except UserError:
        raise Skipped(
            f"PyTorch {torch.__version__} finds no NVIDIA GPU.\n"
            "Check nvidia-smi and that PyTorch is a CUDA build, or add --rehearse to try the cases on the CPU."
        ) from None
    if bench.rehearse:  # it stands in for a recent card
        name, memory, is_recent = "a rehearsal on the CPU", psutil.virtual_memory().total, True
        measured = max(rates(device, torch.float32, (256,) * 3).values())
    else:
        properties = torch.cuda.get_device_properties(device)
        name, memory, is_recent = properties.name, properties.total_memory, properties.major >= 8
        measured = max(rates(device, torch.bfloat16 if is_recent else torch.float16, (8192,) * 3, 0.5).values())
    stated = machine.stated_peak(name)
    return {
        "description": f"{name}, {memory / GB:.0f} GB, {measured / 1e12:.3g} TFLOP/s measured",
        "card": asdict(Card(name, memory, is_recent, stated or measured, "stated" if stated else "measured")),
        "measured_flops": measured,
        "cores": psutil.cpu_count(),
        "versions": {library: machine.version_of(library) for library in _LIBRARIES},
    }
