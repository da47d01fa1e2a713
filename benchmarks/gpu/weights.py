"""Random weights in a real shape, written as a model folder."""

import json
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.gpu.shapes import Shape
from benchmarks.gpu.synthetic import Language

Edit = Callable[[str, Tensor], None]  # changes the weight of this name in place


def write_model(folder: Path, shape: Shape, device: str = "cpu", edit: Edit | None = None) -> Path:
    """In bf16, a layer at a time. A GPU draws an 8B's weights in a second, where a CPU takes minutes."""
    write_config(folder, shape)
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    generator, files = torch.Generator(device).manual_seed(0), {}
    for number, (_, part) in enumerate(groupby(skeleton.named_parameters(), lambda named: named[0].split(".")[:3])):
        file, tensors = f"model-{number:05}.safetensors", {}
        for name, blank in part:
            weight = _draw(name, blank.shape, generator)
            if edit:
                edit(name, weight)
            tensors[name], files[name] = weight.cpu(), file
        save_file(tensors, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def write_config(folder: Path, shape: Shape) -> Path:
    """With the tokenizer."""
    tokenizer = Language(shape["vocab_size"]).tokenizer()
    tokenizer.save_pretrained(folder)
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    AutoConfig.for_model(**shape, **ids, dtype="bfloat16").save_pretrained(folder)
    return folder


def _draw(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    """A matrix keeps the size of what it multiplies. No norm is all ones, or a path could ignore it unnoticed."""
    noise = torch.randn(shape, generator=generator, device=generator.device, dtype=torch.bfloat16)
    if len(shape) > 1:
        return noise.mul_(shape[-1] ** -0.5)
    return noise.mul_(0.1).add_(0 if name.endswith("bias") else 1)
