"""`glotta check`'s estimate against the peak, for jobs whose memory is hard to foresee. The timed jobs check it too."""

from contextlib import suppress
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

import glotta
from benchmarks.gpu.bench import Bench, Figures, Skipped, faults
from benchmarks.gpu.meter import Enough
from benchmarks.gpu.shapes import LLAMA_2_7B
from benchmarks.gpu.synthetic import INSTRUCTIONS, Chats, Language, write_records
from benchmarks.gpu.tracing import traced_peak
from benchmarks.gpu.weights import write_config, write_model

_TOLERANCE, _STEPS = 0.1, 2
_LONG_PROMPT = Chats(1500, INSTRUCTIONS.question, INSTRUCTIONS.answer)
_CHAT_TOKENS = 2  # the tokenizer's last


def compare(bench: Bench, kind: str) -> Figures:
    """A few layers of a 7B, which fit beside other cases and on any card. Under `checkpointing` all weights train."""
    if bench.rehearse and kind == "never-trained":
        raise Skipped("only weights show such tokens, and a traced model has none")
    is_full, base = kind == "checkpointing", bench.folder / "base"
    shape = LLAMA_2_7B | {"num_hidden_layers": 2 if is_full else 4}
    if bench.rehearse:
        write_config(base, shape)
    else:
        write_model(base, shape, "cuda", _forget_chat_tokens if kind == "never-trained" else None)
    language = Language(shape["vocab_size"] + (_CHAT_TOKENS if kind == "grown-vocabulary" else 0))
    language.tokenizer().save_pretrained(base)
    chats = language.chats(64, _LONG_PROMPT if kind == "shared-prompt" else INSTRUCTIONS)
    recipe = bench.recipe(
        base,
        write_records(bench.folder / "data.jsonl", chats),
        lora=None if is_full else {},
        data={"max_length": 4096},
        train={"steps": _STEPS, "batch_size": 32, "micro_batch_tokens": 4096, "activation_checkpointing": is_full},
    )
    peak = traced_peak(recipe, _STEPS) if bench.rehearse else _allocated_peak(recipe)
    return {"peak_memory_bytes": peak} | against_estimate(glotta.load_recipe(recipe), peak)


def against_estimate(recipe: glotta.Recipe, peak: int) -> Figures:
    estimate = glotta.check(recipe, show=0).peak_memory_bytes
    error = estimate / peak - 1
    is_off = {f"the memory estimate is off by more than {_TOLERANCE:.0%}": abs(error) > _TOLERANCE}
    return {"estimated_memory_bytes": estimate, "estimate_error": error} | faults(is_off)


def _allocated_peak(recipe: dict[str, Any]) -> int:
    steps = count(1)

    def stop(*_: object) -> None:
        if next(steps) == _STEPS:
            raise Enough

    with register_optimizer_step_post_hook(stop), suppress(Enough):
        glotta.train(recipe)
    return torch.cuda.max_memory_allocated()


def _forget_chat_tokens(name: str, weight: Tensor) -> None:
    """As in a base model that has them and has never met them."""
    if name.endswith("embed_tokens.weight"):
        weight[-_CHAT_TOKENS:] = 0
