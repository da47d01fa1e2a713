"""`glotta eval` beside lm-eval, on the shared test sets: `python -m benchmarks.evaluation agreement|speed|tasks`.

agreement  the share of examples on which `pairs` and `choice` give lm-eval's verdict
speed      `choice` against lm-eval at its best batch size, both in fp32, with the model's loading counted
tasks      the time of each of the four tasks, as a command
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from transformers import AutoTokenizer

import glotta
from benchmarks.harness import REPOSITORY
from tests.support.local_tasks import samples_of, write_choice_task, write_task
from tests.support.tiny import write_jsonl

SETS = REPOSITORY.parent / "shared" / "data" / "eval"
PAIRS, XCOPA = SETS / "ru_minimal_pairs.csv", SETS / "vi_xcopa.jsonl"
_PASSAGE_TOKENS = 300
_BATCH_SIZES = (1, 4, 16)


def agreement(model: str, folder: Path) -> None:
    with PAIRS.open(encoding="utf-8") as file:
        rows = [{"sen": row["source_sentence"], "wrong_sen": row["target_sentence"]} for row in csv.DictReader(file)]
    write_task(folder, "pairs", write_jsonl(folder / "pairs.jsonl", rows), like="multiblimp/multiblimp_rus.yaml")
    write_task(folder, "choice", XCOPA, like="xcopa/default_vi.yaml")
    for task, data in (("pairs", PAIRS), ("choice", XCOPA)):
        ours, theirs = glotta.evaluate(model, data, task=task), samples_of(_peer(model, 16), folder, task)
        alike = sum(mine["correct"] == other["acc"] for mine, other in zip(ours.details, theirs, strict=True))
        print(json.dumps({"task": task, "accuracy": ours.accuracy, "alike": alike, "examples": ours.examples}))


def speed(model: str, folder: Path) -> None:
    def by_peer(batch_size: int, task: str, limit: int) -> None:
        samples_of(_peer(model, batch_size), folder, task, limit=limit)

    write_choice_task(folder, "passages", passages := write_jsonl(folder / "passages.jsonl", _passages(model, 20)))
    write_task(folder, "xcopa", XCOPA, like="xcopa/default_vi.yaml")
    glotta.evaluate(model, passages, task="choice", limit=1)  # both warm up
    by_peer(1, "passages", 1)
    for task, data, limit in (("passages", passages, 20), ("xcopa", XCOPA, 100)):
        ours = _seconds(glotta.evaluate, model, data, task="choice", limit=limit)
        theirs = {size: _seconds(by_peer, size, task, limit) for size in _BATCH_SIZES}
        speed_up = round(min(theirs.values()) / ours, 2)
        print(json.dumps({"task": task, "glotta": ours, "lm-eval by batch size": theirs, "speed-up": speed_up}))


def tasks(model: str, folder: Path) -> None:
    flags = {
        "pairs": [PAIRS, "--limit", 200],
        "choice": [XCOPA, "--limit", 200],
        "translate": [SETS / "ntrex" / "en.txt", "--reference", SETS / "ntrex" / "ru.txt", "--limit", 32],
        "answers": [SETS / "ru_prompts.csv", "--limit", 32],
    }
    commands = {
        task: [sys.executable, "-m", "glotta", "eval", model, "--task", task, "--data", *each]
        for task, each in flags.items()
    }
    seconds = {task: _seconds(subprocess.run, list(map(str, each)), check=True) for task, each in commands.items()}
    print(json.dumps(seconds | {"all": round(sum(seconds.values()))}))


def _passages(model: str, count: int) -> list[dict]:
    """Stretches of English news, each with four options of a few words."""
    tokenizer, lots = AutoTokenizer.from_pretrained(model), random.Random(0)
    lines = (SETS / "ntrex" / "en.txt").read_text("utf-8").splitlines()
    ids = tokenizer(" ".join(lines), verbose=False).input_ids
    texts = (tokenizer.decode(ids[n * _PASSAGE_TOKENS : (n + 1) * _PASSAGE_TOKENS]).strip() for n in range(count))
    options = ([" ".join(line.split()[:6]) for line in lots.sample(lines, 4)] for _ in range(count))
    return [{"question": text, "choices": each, "label": 0} for text, each in zip(texts, options, strict=True)]


def _peer(model: str, batch_size: int) -> object:
    from lm_eval.models.huggingface import HFLM

    return HFLM(model, device="cpu", dtype="float32", batch_size=batch_size)


def _seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return round(time.perf_counter() - started, 1)


def main() -> None:
    benchmarks = {each.__name__: each for each in (agreement, speed, tasks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[arguments.benchmark](arguments.model, Path(folder))


if __name__ == "__main__":
    main()
