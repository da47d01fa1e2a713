"""Tuning SmolLM2-135M-Instruct with LoRA: glotta against TRL."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from benchmarks import machine
from benchmarks.contenders import Glotta, Peer
from benchmarks.harness import Bench, Contender, Race, Target, Verdict

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM_TOKENS = 350


@dataclass(frozen=True)
class Adapter:
    """A LoRA on all linear layers."""

    rank: int = 16
    alpha: int = 32
    dropout: float = 0.0
    quantize: str | None = None


PLAIN = Adapter()
QLORA = Adapter(alpha=64, dropout=0.1, quantize="nf4")  # as in recipes/vi-instructions-qlora.yaml


def chat(bench: Bench) -> list[Verdict]:
    race = _chat(bench, "LoRA chat", PLAIN)
    return [race.verdict(Target(3.5, memory=1, share_of_peak=0.45) if bench.precision == "bf16" else Target(1.8))]


def system_prompt(bench: Bench) -> list[Verdict]:
    race = _system_prompt(bench, "LoRA chat with a system prompt", PLAIN)
    return [race.verdict(Target(5 if bench.precision == "bf16" else 4))]


def qlora(bench: Bench) -> list[Verdict]:
    return [_chat(bench, "QLoRA chat", QLORA).verdict(Target(3 if bench.precision == "bf16" else 2, memory=1))]


def qlora_system_prompt(bench: Bench) -> list[Verdict]:
    return [_system_prompt(bench, "QLoRA chat with a system prompt", QLORA).verdict(Target(4, memory=1))]


def dpo(bench: Bench) -> list[Verdict]:
    """Both sides score the reference before the first step, and so outside the clock."""
    max_length, batch_size, rate = 1024, 2, 2e-5
    path = _write(bench.folder / "pairs.jsonl", islice(_pairs(bench.data, max_length), 12))

    def trl(**tuning: Any) -> Peer:
        config = {"beta": 0.1, "precompute_ref_log_probs": True, "max_length": max_length, "learning_rate": rate}
        return _trl("trl_dpo", PLAIN, path, bench.precision, batch_size, **config, **tuning)

    train = {"objective": "dpo", "dpo_beta": 0.1, "batch_size": batch_size, "learning_rate": rate}
    ours = _glotta(PLAIN, path, bench.precision, max_length, train)
    theirs = _with_eager(bench.precision, {"TRL": trl(), "TRL, compiled": trl(torch_compile=True)})
    return [bench.race("DPO with LoRA", {"glotta": ours}, theirs).verdict(Target(2))]


def _chat(bench: Bench, title: str, adapter: Adapter) -> Race:
    path = _write(bench.folder / "chats.jsonl", islice(chats(bench.data), 64))
    return _sft(bench, title, adapter, path, max_length=512, packed_rows=2)


def _system_prompt(bench: Bench, title: str, adapter: Adapter) -> Race:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    text = (bench.data / "text/en_shakespeare.txt").read_text("utf-8")[:4000]  # any text costs the same
    system = {"role": "system", "content": tokenizer.decode(tokenizer.encode(text)[:SYSTEM_TOKENS])}
    records = ({"messages": [system, *chat["messages"]]} for chat in chats(bench.data))
    path = _write(bench.folder / "with_system.jsonl", islice(records, 32))
    return _sft(bench, title, adapter, path, max_length=1024, packed_rows=4)


def _sft(bench: Bench, title: str, adapter: Adapter, path: Path, *, max_length: int, packed_rows: int) -> Race:
    """`packed_rows` of TRL's hold about one batch."""
    batch_size, rate = 8, 2e-4

    def glotta(**tuning: Any) -> Glotta:
        train = {"batch_size": batch_size, "learning_rate": rate} | tuning
        return _glotta(adapter, path, bench.precision, max_length, train)

    def trl(rows: int = batch_size, **tuning: Any) -> Peer:
        config = {"max_length": max_length, "learning_rate": rate} | tuning
        return _trl("trl_sft", adapter, path, bench.precision, rows, **config)

    ours = {"glotta": glotta(), "glotta, compiled": glotta(compile=True)}
    theirs = {"TRL": trl(), "TRL, packed": trl(packed_rows, packing=True), "TRL, compiled": trl(torch_compile=True)}
    return bench.race(title, ours, _with_eager(bench.precision, theirs))


def _glotta(adapter: Adapter, path: Path, precision: str, max_length: int, train: dict[str, Any]) -> Glotta:
    schedule = {"epochs": 1, "schedule": "cosine", "warmup_steps": 0, "min_learning_rate": 0}
    return Glotta(
        {
            "model": {"base": MODEL, "quantize": adapter.quantize},
            "lora": {"rank": adapter.rank, "alpha": adapter.alpha, "dropout": adapter.dropout, "targets": "all-linear"},
            "data": {"train": str(path), "validation": 0, "max_length": max_length},
            "train": train | schedule | {"optimizer": "adamw", "clip_norm": 1.0, "precision": precision},
        }
    )


def _trl(program: str, adapter: Adapter, path: Path, precision: str, rows_per_step: int, **tuning: Any) -> Peer:
    # A CPU is fastest on one row at a time, which needs no padding. That would leave a GPU idle.
    rows_at_once = rows_per_step if machine.has_accelerator() else 1
    config = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": rows_at_once,
        "gradient_accumulation_steps": rows_per_step // rows_at_once,
        "activation_checkpointing": False,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0,
        "max_grad_norm": 1.0,
        "bf16": precision == "bf16",
        "model_init_kwargs": {"dtype": "bfloat16" if precision == "bf16" else "float32"},
    }
    lora = {"r": adapter.rank, "lora_alpha": adapter.alpha, "lora_dropout": adapter.dropout}
    spec = {"model": MODEL, "nf4": adapter.quantize == "nf4", "lora": lora | {"target_modules": "all-linear"}}
    return Peer(program, spec | {"data": str(path), "config": config | tuning})


def _with_eager(precision: str, peers: dict[str, Peer]) -> dict[str, Contender]:
    if not machine.favours_eager_attention(precision):
        return dict(peers)

    def eager(peer: Peer) -> Peer:
        config = peer.spec["config"]
        loading = config["model_init_kwargs"] | {"attn_implementation": "eager"}
        return Peer(peer.program, peer.spec | {"config": config | {"model_init_kwargs": loading}})

    return peers | {f"{name}, eager attention": eager(peer) for name, peer in peers.items()}


def chats(data: Path) -> Iterator[dict[str, Any]]:
    for record in map(json.loads, (data / "chat/en_instructions.jsonl").read_bytes().splitlines()):
        question = "\n\n".join(filter(None, [record["instruction"], record.get("input")]))
        yield {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": record["output"]}]}


def _pairs(data: Path, max_length: int) -> Iterator[dict[str, Any]]:
    """Those that fit whole, since the two trainers shorten a pair differently."""
    tokenizer, roles = AutoTokenizer.from_pretrained(MODEL), {"system": "system", "human": "user", "gpt": "assistant"}
    for record in json.loads((data / "chat/preferences.json").read_bytes()):
        turns = record["conversations"], [record["chosen"]], [record["rejected"]]
        prompt, *answers = ([{"role": roles[t["from"]], "content": t["value"]} for t in each] for each in turns)
        if all(len(tokenizer.apply_chat_template(prompt + answer)["input_ids"]) <= max_length for answer in answers):
            yield {"prompt": prompt, "chosen": answers[0], "rejected": answers[1]}


def _write(path: Path, records: Iterable[dict[str, Any]]) -> Path:
    """Converted once, so that every contender reads the same conversations."""
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path
