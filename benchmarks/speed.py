"""How fast glotta trains, generates and tokenizes, beside its peers at their best settings."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import machine
from benchmarks.harness import Bench, markdown
from benchmarks.jobs import chats, generation, lora, pretraining

JOBS = {
    "chat": lora.chat,
    "system-prompt": lora.system_prompt,
    "qlora": lora.qlora,
    "qlora-system-prompt": lora.qlora_system_prompt,
    "dpo": lora.dpo,
    "generation": generation.generation,
    "chats": chats.chats,
    "pretraining": pretraining.pretraining,
    "unseen-corpus": pretraining.unseen_corpus,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="(default: all)")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="(default: %(default)s)")
    parser.add_argument("--precision", choices=["fp32", "bf16"], help="(default: fp32, then bf16 if it is native)")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each side's best (default: %(default)s)")
    parser.add_argument("--without", nargs="+", default=[], metavar="SETTING", help="whole names, as in the tables")
    args = parser.parse_args()
    if not (args.data / "chat").is_dir() or not (args.data / "text").is_dir():
        parser.error(f"{args.data} lacks chat/ or text/. docs/performance.md lists the files that --data must hold.")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1.")

    for precision in [args.precision] if args.precision else dict.fromkeys(["fp32", machine.best_precision()]):
        with tempfile.TemporaryDirectory(prefix="glotta-benchmark-") as folder:
            peak = machine.peak(precision)
            bench = Bench(args.data.resolve(), Path(folder), precision, args.rounds, peak, args.without)
            print(f"# {machine.describe(precision)}\nMatrix-multiply peak: {bench.peak / 1e9:,.0f} GFLOP/s", flush=True)
            verdicts = [verdict for job in args.jobs for verdict in JOBS[job](bench)]
        print(f"\n## Against the targets, in {precision}\n\n{markdown([verdict.row() for verdict in verdicts])}\n")
        for name in args.without:
            print(f'"{name}" was left out.' if name in bench.left_out else f'No setting is called "{name}".')
    if machine.best_precision() != "bf16" and not args.precision:
        print("bf16 is left out, since this machine would only emulate it.")


if __name__ == "__main__":
    main()
