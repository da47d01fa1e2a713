"""What each of two processes holds of a 400-million-parameter model, under DDP and under FSDP2."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"  # its embeddings bring the 350m preset to 404 million


def measure(folder: Path, strategy: str, base: str | None) -> None:
    """Runs in each process: a real training, whose tensors are counted when the optimizer has just stepped."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    import glotta

    figures, me = {"state": 0, "peak": 0, "parameters": 0}, psutil.Process()

    def count(optimizer: Any, *_: Any) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        tensors = [tensor for w in weights for tensor in (w, w.grad, *optimizer.state[w].values())]
        figures["state"] = sum(getattr(tensor, "_local_tensor", tensor).nbytes for tensor in tensors)
        figures["parameters"] = sum(weight.numel() for weight in weights)

    def watch() -> None:
        while True:
            memory = me.memory_info()
            figures["peak"] = max(figures["peak"], memory.rss - memory.shared)
            time.sleep(0.02)

    register_optimizer_step_post_hook(count)
    threading.Thread(target=watch, daemon=True).start()
    scratch = {"architecture": "llama", "size": "350m", "tokenizer": TOKENIZER}
    recipe = {
        "output": folder / strategy,
        "model": {"base": base} if base else scratch,
        "data": {"train": folder / "text.txt", "max_length": 16, "validation": 0},
        "train": {"steps": 1, "batch_size": 2, "strategy": strategy, "precision": "fp32"},
        "log": {"to": []},
    }
    glotta.train(recipe)
    print(json.dumps(figures) + "\n", end="")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharding", description=__doc__)
    parser.add_argument("--base", help="a model to load, in place of one from scratch")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        measure(Path(args.worker[0]), args.worker[1], args.base)
        return

    print("| strategy | parameters | weights, gradients and optimizer state | peak private memory |\n|---|---|---|---|")
    for strategy in ("ddp", "fsdp"):
        with tempfile.TemporaryDirectory(prefix="glotta-sharding-") as folder:
            Path(folder, "text.txt").write_text("Any text will do for one step. " * 50)
            torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
            command = [
                sys.executable,
                *torchrun,
                "-m",
                "benchmarks.sharding",
                *sys.argv[1:],
                "--worker",
                folder,
                strategy,
            ]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        ranks = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        most = {key: max(rank[key] for rank in ranks) for key in ranks[0]}
        print(f"| {strategy} | {most['parameters']:,} | {most['state'] / 1e9:.2f} GB | {most['peak'] / 1e9:.2f} GB |")


if __name__ == "__main__":
    main()
