"""Tunes SmolLM2-135M-Instruct with LoRA on 64 short chats: glotta against TRL's SFTTrainer."""

import argparse
import json
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.contenders import Glotta, Peer
from benchmarks.harness import Contender, format_table, race

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path("../shared/data/chat/en_instructions.jsonl")
RECORDS = 64
BATCH_SIZE = 8
MAX_LENGTH = 512
LEARNING_RATE = 2e-4
RANK = 16
ALPHA = 32


def glotta(chats: Path, precision: str) -> Glotta:
    return Glotta(
        {
            "model": {"base": MODEL},
            "lora": {"rank": RANK, "alpha": ALPHA, "dropout": 0.0, "targets": "all-linear"},
            "data": {"train": str(chats), "validation": 0, "max_length": MAX_LENGTH, "loss_on": "assistant"},
            "train": {
                "epochs": 1,
                "batch_size": BATCH_SIZE,
                "optimizer": "adamw",
                "learning_rate": LEARNING_RATE,
                "min_learning_rate": 0,
                "schedule": "cosine",
                "warmup_steps": 0,
                "weight_decay": 0.0,
                "clip_norm": 1.0,
                "precision": precision,
            },
        }
    )


def trl(chats: Path, precision: str, **tuning: Any) -> Peer:
    lora = {"r": RANK, "lora_alpha": ALPHA, "lora_dropout": 0.0, "target_modules": "all-linear"}
    config = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": BATCH_SIZE,
        "max_length": MAX_LENGTH,
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0,
        "max_grad_norm": 1.0,
        "bf16": precision == "bf16",
    }
    return Peer("trl_sft", {"model": MODEL, "data": str(chats), "lora": lora, "config": config | tuning})


def contenders(chats: Path, precision: str) -> dict[str, Contender]:
    def tuned(rows_per_step: int, **tuning: Any) -> Peer:
        # A CPU is fastest on one row at a time, which needs no padding. That would leave a GPU idle.
        rows_at_once = rows_per_step if machine.has_accelerator() else 1
        return trl(
            chats,
            precision,
            per_device_train_batch_size=rows_at_once,
            gradient_accumulation_steps=rows_per_step // rows_at_once,
            activation_checkpointing=False,
            model_init_kwargs={"dtype": "bfloat16" if precision == "bf16" else "float32"},
            **tuning,
        )

    return {
        "glotta": glotta(chats, precision),
        "TRL tuned": tuned(BATCH_SIZE),
        "TRL tuned, packed": tuned(2, packing=True),  # two packed rows hold about one batch of these chats
        "TRL defaults": trl(chats, precision),
    }


def write_chats(alpaca: Path, chats: Path) -> None:
    """Converts the records once, so that every contender reads the same conversations."""
    with alpaca.open(encoding="utf-8") as source, chats.open("w", encoding="utf-8") as target:
        for record in map(json.loads, islice(source, RECORDS)):
            question = "\n\n".join(filter(None, [record["instruction"], record.get("input")]))
            messages = [{"role": "user", "content": question}, {"role": "assistant", "content": record["output"]}]
            print(json.dumps({"messages": messages}), file=target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chat_lora", description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="Alpaca records, one a line (default: %(default)s)")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto", help="for every contender")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (default: %(default)s)")
    args = parser.parse_args()
    if not args.data.is_file():
        parser.error(f"{args.data}: no such file. Give --data a JSON Lines file of instruction, input and output.")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1.")
    precision = machine.best_precision() if args.precision == "auto" else args.precision

    with tempfile.TemporaryDirectory(prefix="glotta-benchmark-") as folder:
        chats = Path(folder) / "chats.jsonl"
        try:
            write_chats(args.data, chats)
        except (ValueError, KeyError, TypeError) as error:
            parser.error(f"{args.data}: each line must be a JSON object with instruction and output ({error!r}).")
        print(f"{__doc__}\n{machine.describe(precision)}\n", flush=True)
        trials = race(contenders(chats, precision), args.rounds)
    print(f"\n{format_table(trials)}\n")
    print(f"Medians of {args.rounds}, timing the training steps alone. Each trainer counts its own tokens, unpadded:")
    print(f"glotta drops a chat whose answer does not fit in {MAX_LENGTH} tokens, and TRL truncates it.")


if __name__ == "__main__":
    main()
