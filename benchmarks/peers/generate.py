"""Greedy answers by transformers' `generate`: `python -m benchmarks.peers.generate SPEC.json RESULT.json`.

The spec holds `model`, `prompts` (lists of messages), `max_new_tokens`, `batch_size` and `cache`. Prompts of similar
length share a batch.
"""

import json
import sys
import time
from itertools import takewhile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.peers.measure import write_whole_job


def main(spec_path: Path, result_path: Path) -> None:
    spec = json.loads(spec_path.read_bytes())
    tokenizer = AutoTokenizer.from_pretrained(spec["model"], padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(spec["model"], dtype=torch.float32)
    prompts = tokenizer.apply_chat_template(spec["prompts"], add_generation_prompt=True)["input_ids"]
    order, answers = sorted(range(len(prompts)), key=lambda index: len(prompts[index])), {}
    started = time.perf_counter()
    for first in range(0, len(order), spec["batch_size"]):
        batch = order[first : first + spec["batch_size"]]
        inputs = tokenizer.pad({"input_ids": [prompts[index] for index in batch]}, return_tensors="pt")
        rows = model.generate(**inputs, max_new_tokens=spec["max_new_tokens"], cache_implementation=spec["cache"])
        for index, row in zip(batch, rows[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            answers[index] = list(takewhile(lambda id_: id_ != tokenizer.eos_token_id, row))
    seconds, in_order = time.perf_counter() - started, [answers[index] for index in range(len(prompts))]
    write_whole_job(result_path, sum(map(len, in_order)), seconds, in_order)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
