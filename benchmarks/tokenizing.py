"""Tokenizes a small and a large corpus, glotta against datasets.map, and finds a late batch in 35 billion tokens."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from transformers import LlamaConfig

import glotta
from benchmarks.harness import REPOSITORY
from glotta.data.batching.mixture import Mixture
from glotta.data.holdout import hold_out
from glotta.data.store import Manifest, Store
from glotta.data.tokenizing import tokenize
from glotta.recipe.schema import Data, Source
from glotta.records.texts import Texts
from glotta.tokenizer.learning.text_sample import passages
from glotta.tokenizer.loading import load_tokenizer
from glotta.tokenizer.prepare import prepare_tokenizer

TEXT = Path("../shared/data/text")
VOCAB_SIZE = 32_000
SECONDS_BETWEEN_SAMPLES = 0.1

STORE_TOKENS, STORE_DOCUMENTS = 35 * 10**9, 29 * 10**6
STEP, BATCH_SIZE, WINDOW = 1_000_000, 512, 512
HELD_OUT = 1e-5  # the default at this size

_GLOTTA = ["-c", "import sys; from benchmarks.tokenizing import time_glotta; time_glotta(*sys.argv[1:3])"]
_PEER = ["-m", "benchmarks.peers.datasets_map"]


@dataclass(frozen=True)
class Trial:
    corpus_bytes: int
    peak_bytes: int
    seconds: float
    tokens: int  # without the EOS that only glotta adds

    @property
    def speed(self) -> float:
        return self.corpus_bytes / 1e6 / self.seconds


def time_glotta(corpus: str, tokenizer: str) -> None:
    """Runs in a process of its own, with an empty cache."""
    data = Data(train=[Source(path=corpus)])
    options = {"has_chats": False, "from_scratch": True, "now": datetime.now(), "trust_remote_code": False}
    prepared = prepare_tokenizer(load_tokenizer(tokenizer), LlamaConfig(), data, **options)
    started = time.perf_counter()
    store = tokenize(data.train[0], "text", prepared, data)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "tokens": store.length("tokens") - store.length("ends")}))


def corpus_lines(text: Path) -> list[bytes]:
    """The text as short JSON documents, shuffled so that a corpus of any size has the same mix of languages."""
    documents = Texts.of(text, skip_bad_records=False).documents("Reading")
    texts = [passage for document in documents for passage in passages(document) if passage.strip()]
    random.Random(0).shuffle(texts)
    return [json.dumps({"text": each}, ensure_ascii=False).encode() + b"\n" for each in texts]


def write_corpus(path: Path, lines: list[bytes], size: float) -> None:
    repeated = cycle(lines)
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(next(repeated))


def run_trial(program: list[str], corpus: Path, tokenizer: Path, *more: str) -> Trial:
    with tempfile.TemporaryDirectory(dir=corpus.parent) as cache:
        command = [sys.executable, *program, str(corpus), str(tokenizer), cache, *more]
        environment, peak = os.environ | {"GLOTTA_CACHE": cache}, 0
        with psutil.Popen(command, cwd=REPOSITORY, env=environment, stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                peak = max(peak, private_memory(process))
                time.sleep(SECONDS_BETWEEN_SAMPLES)
            if process.returncode:
                sys.exit(f"{' '.join(command)} failed with status {process.returncode}.")
            return Trial(corpus.stat().st_size, peak, **json.load(process.stdout))


def private_memory(root: psutil.Process) -> int:
    """RssAnon of a process tree, which leaves out mapped files: the system can drop those at any time."""
    total = 0
    with suppress(psutil.Error, OSError):  # a process may end while it is looked at
        for process in (root, *root.children(recursive=True)):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon:"))
    return total


def race(corpus: Path, tokenizer: Path, peer_processes: list[int]) -> Trial:
    """Prints a row for each contender, and returns glotta's trial."""
    ours = run_trial(_GLOTTA, corpus, tokenizer)
    print_row("glotta", ours, "")
    for processes in peer_processes:
        theirs = run_trial(_PEER, corpus, tokenizer, str(processes))
        if theirs.tokens != ours.tokens:
            sys.exit(f"glotta made {ours.tokens:,} tokens and datasets {theirs.tokens:,}: they did different work.")
        name = f"datasets.map, {'threads' if processes == 1 else f'num_proc={processes}'}"
        print_row(name, theirs, f"{ours.speed / theirs.speed:.2f}x")
    return ours


def print_row(name: str, trial: Trial, speed_up: str) -> None:
    figures = f"{trial.seconds:.1f} | {trial.speed:.2f} | {trial.peak_bytes / 1e9:.2f} GB"
    print(f"| {trial.corpus_bytes / 1e6:,.0f} MB | {name} | {figures} | {speed_up} |", flush=True)


def write_sparse_store(folder: Path) -> None:
    """Its tokens are a hole in a file, so they take no disk space."""
    folder.mkdir()
    ends = np.linspace(0, STORE_TOKENS, STORE_DOCUMENTS + 1, dtype=np.int64)[1:]
    ends.tofile(folder / "ends")
    (folder / "tokens").touch()
    manifest = Manifest("text", "uint16", sizes={"tokens": 2 * STORE_TOKENS, "ends": ends.nbytes})
    manifest.counts["records"] = STORE_DOCUMENTS
    Store(folder, manifest).commit(STORE_DOCUMENTS)


def time_late_batch(folder: Path) -> float:
    started = time.perf_counter()
    store = Store.open(folder, "text", np.dtype(np.uint16))
    training, _ = hold_out("simulated", store, WINDOW, HELD_OUT, seed=0)
    batch = Mixture([training], [1], BATCH_SIZE, seed=0).batch_at(STEP)
    seconds = time.perf_counter() - started
    assert sum(example.tokens for example in batch) == BATCH_SIZE * WINDOW
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tokenizing", description=__doc__)
    parser.add_argument("--text", type=Path, default=TEXT, help="the text to repeat (default: %(default)s)")
    parser.add_argument("--small", type=float, default=100, metavar="MB", help="(default: %(default)s)")
    parser.add_argument("--large", type=float, default=1000, metavar="MB", help="(default: %(default)s)")
    parser.add_argument("--peer-small-only", action="store_true", help="leave datasets out of the large corpus")
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("it reads private memory from /proc, so it needs Linux.")
    if not 0 < args.small < args.large:
        parser.error("--small must be above 0 and below --large.")
    try:
        lines = corpus_lines(args.text)
    except glotta.UserError as error:
        parser.error(f"--text: {error}")

    cores = len(os.sched_getaffinity(0))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("glotta", "tokenizers", "datasets"))
    with tempfile.TemporaryDirectory(prefix="glotta-benchmark-") as temporary:
        folder, corpus = Path(temporary), Path(temporary) / "corpus.jsonl"
        tokenizer = glotta.train_tokenizer(args.text, vocab_size=VOCAB_SIZE, output=folder / "tokenizer")
        print(f"{__doc__}\n{cores} cores, {libraries}\n")
        print(
            "| corpus | tokenized by | seconds | MB/s | peak private memory | glotta's speed-up |\n" + "|---" * 6 + "|"
        )
        write_corpus(corpus, lines, args.small * 1e6)
        small = race(corpus, tokenizer, sorted({1, cores}))
        write_corpus(corpus, lines, args.large * 1e6)
        large = race(corpus, tokenizer, [] if args.peer_small_only else sorted({1, cores}))
        # The machine's speed drifts over minutes, so the small corpus runs on both sides of the large one.
        write_corpus(corpus, lines, args.small * 1e6)
        small_seconds = (small.seconds + race(corpus, tokenizer, sorted({1, cores})).seconds) / 2
        print(
            f"\n{large.corpus_bytes / small.corpus_bytes:.1f} times the data takes glotta "
            f"{large.seconds / small_seconds:.1f} times the time and {large.peak_bytes / small.peak_bytes:.2f} times "
            "the memory."
        )
        write_sparse_store(folder / "store")
        print(
            f"Opening {STORE_TOKENS:,} simulated tokens in {STORE_DOCUMENTS:,} documents, holding out validation and "
            f"making the {BATCH_SIZE} x {WINDOW} batch of step {STEP:,}: {time_late_batch(folder / 'store'):.2f} s."
        )


if __name__ == "__main__":
    main()
