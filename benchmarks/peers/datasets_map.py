"""Tokenizing with `datasets.map`: `python -m benchmarks.peers.datasets_map CORPUS TOKENIZER FOLDER PROCESSES`.

It takes the quickest way known: the Rust tokenizer directly, no offsets, and only the ids kept, in the smallest type.
With one process the tokenizer's own threads use the cores. Prints its figures as JSON.
"""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import pyarrow.compute
from tokenizers import Tokenizer

_tokenizer: Tokenizer  # a global, which workers inherit and `map` does not spend time hashing


def encode(texts: list[str]) -> dict[str, list[list[int]]]:
    return {"input_ids": [each.ids for each in _tokenizer.encode_batch_fast(texts, add_special_tokens=False)]}


def main(corpus: str, tokenizer: str, folder: str, processes: str) -> None:
    global _tokenizer
    workers = int(processes) if int(processes) > 1 else None
    os.environ["TOKENIZERS_PARALLELISM"] = "false" if workers else "true"
    datasets.config.HF_HUB_OFFLINE = True  # or loading a local file reports to the hub
    datasets.disable_progress_bars()
    _tokenizer = Tokenizer.from_file(str(Path(tokenizer) / "tokenizer.json"))
    id_type = "uint16" if _tokenizer.get_vocab_size() <= 1 << 16 else "uint32"

    started = time.perf_counter()
    encoded = datasets.Dataset.from_json(corpus, cache_dir=folder).map(
        encode,
        batched=True,
        input_columns="text",
        remove_columns="text",
        features=datasets.Features({"input_ids": datasets.List(datasets.Value(id_type))}),
        num_proc=workers,
        new_fingerprint="tokenized",
    )
    seconds = time.perf_counter() - started
    tokens = pyarrow.compute.sum(pyarrow.compute.list_value_length(encoded.data["input_ids"])).as_py()
    print(json.dumps({"seconds": seconds, "tokens": tokens}))


if __name__ == "__main__":
    main(*sys.argv[1:])
