"""Tokenizing chats with `datasets.map`: `python -m benchmarks.peers.datasets_chats SPEC.json RESULT.json`.

The spec holds `model`, `data` (JSON Lines of `messages`) and `processes`. It takes the quickest way known: whole
batches through `apply_chat_template`, and only the ids kept, in the smallest type. It does not find the targets.
"""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import xxhash
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from benchmarks.peers.measure import write_whole_job

_tokenizer: PreTrainedTokenizerBase  # a global, which workers inherit and `map` does not spend time hashing


def encode(chats: list[list[dict[str, str]]]) -> dict[str, list[list[int]]]:
    return {"input_ids": _tokenizer.apply_chat_template(chats, return_dict=False)}


def main(spec_path: Path, result_path: Path) -> None:
    global _tokenizer
    spec = json.loads(spec_path.read_bytes())
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    _tokenizer = AutoTokenizer.from_pretrained(spec["model"])
    datasets.config.HF_HUB_OFFLINE = True  # or loading a local file reports to the hub
    started = time.perf_counter()
    encoded = datasets.Dataset.from_json(spec["data"], cache_dir=str(result_path.parent)).map(
        encode,
        batched=True,
        input_columns="messages",
        remove_columns="messages",
        features=datasets.Features({"input_ids": datasets.List(datasets.Value("uint16"))}),
        num_proc=spec["processes"],
        new_fingerprint="tokenized",
    )
    seconds, ids = time.perf_counter() - started, encoded.data["input_ids"].combine_chunks().flatten().to_numpy()
    write_whole_job(result_path, len(ids), seconds, xxhash.xxh3_128_hexdigest(ids.tobytes()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
