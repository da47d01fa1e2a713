"""Compares the memory and the time that `glotta check` estimates with what `glotta train` then takes on a CPU."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import MAXRSS_UNIT, MEASURE

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Comparison:
    estimated_bytes: int
    measured_bytes: int
    estimated_seconds: float
    measured_seconds: float  # of the steps alone

    @property
    def memory_error(self) -> float:
        return self.estimated_bytes / self.measured_bytes - 1


def jobs(chats: Path, text: Path) -> dict[str, dict[str, Any]]:
    def job(model: dict[str, Any], data: Path, length: int, batch: int, **train: Any) -> dict[str, Any]:
        return {
            "model": model,
            "data": {"train": str(data.absolute()), "validation": 0, "max_length": length},
            "train": {"steps": 2, "batch_size": batch, **train},
            "log": {"to": []},
        }

    lora = {"lora": {"rank": 16}}
    return {
        "lora": job({"base": SMOL}, chats, 512, 4) | lora,
        "full": job({"base": SMOL}, chats, 512, 4),
        "nf4": job({"base": SMOL, "quantize": "nf4"}, chats, 512, 4, activation_checkpointing=True) | lora,
        "bf16": job({"base": SMOL, "quantize": "nf4"}, chats, 512, 8, precision="bf16") | {"lora": {"dropout": 0.1}},
        "scratch": job({"architecture": "llama", "size": "10m", "tokenizer": SMOL}, text, 512, 4),
        "gpt2": job({"base": "openai-community/gpt2"}, text, 256, 2),
    }


def compare(recipe: dict[str, Any], folder: Path) -> Comparison:
    """Checks and then trains, as a user would, each in a fresh process."""
    path = folder / "recipe.json"
    path.write_text(json.dumps(recipe | {"output": "run"}))
    environment = os.environ | {"GLOTTA_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}

    def python(*arguments: str) -> str:
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return done.stdout

    checked = json.loads(python("-m", "glotta", "check", str(path), "--json"))
    peak = int(python("-c", MEASURE, "-m", "glotta", "train", str(path)).split()[-1]) * MAXRSS_UNIT
    lines = map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines())
    seconds = max(line.get("seconds", 0) for line in lines)
    return Comparison(checked["peak_memory_bytes"], peak, checked["estimated_seconds"], seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="default: all")
    parser.add_argument("--chats", type=Path, default=Path("../shared/data/chat/en_instructions.jsonl"))
    parser.add_argument("--text", type=Path, default=Path("../shared/data/text/pt_novels.jsonl"))
    options = parser.parse_args()
    known = jobs(options.chats, options.text)
    if unknown := set(options.jobs) - set(known):
        parser.error(f"no job {min(unknown)}: choose from {', '.join(known)}")
    print("| job | estimated memory | measured | error | estimated time | measured |\n|---|---|---|---|---|---|")
    for name in options.jobs or known:
        with tempfile.TemporaryDirectory(prefix="glotta-estimate-") as folder:
            found = compare(known[name], Path(folder))
        memory = f"{found.estimated_bytes / 1e9:.2f} GB | {found.measured_bytes / 1e9:.2f} GB"
        time = f"{found.estimated_seconds:.0f} s | {found.measured_seconds:.0f} s"
        print(f"| {name} | {memory} | {found.memory_error:+.0%} | {time} |", flush=True)


if __name__ == "__main__":
    main()
