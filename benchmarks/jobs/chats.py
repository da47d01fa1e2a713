"""Chats from a file into a token store: glotta against `datasets.map`."""

import json
import random
import re
import sys
import time
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path
from string import ascii_lowercase

import xxhash
from transformers import AutoConfig

from benchmarks.contenders import Peer
from benchmarks.harness import Bench, Target, Verdict
from benchmarks.jobs import lora
from benchmarks.peers.measure import write_whole_job
from glotta.data.tokenizing import tokenize
from glotta.recipe.schema import Data, Source
from glotta.storage import usable_cores
from glotta.tokenizer.loading import load_tokenizer
from glotta.tokenizer.prepare import prepare_tokenizer

CHATS = 100_000
NEW_WORDS = 0.03  # of all. Repeated chats would otherwise flatter both sides' caches of words


def chats(bench: Bench) -> list[Verdict]:
    if bench.precision != "fp32":  # it has no bearing
        return []
    path, lots = bench.folder / "many_chats.jsonl", random.Random(0)

    def renewed(word: re.Match[str]) -> str:
        return "".join(lots.choices(ascii_lowercase, k=7)) if lots.random() < NEW_WORDS else word[0]

    with path.open("w") as file:
        for chat in islice(cycle(lora.chats(bench.data)), CHATS):
            messages = [each | {"content": re.sub(r"\w+", renewed, each["content"])} for each in chat["messages"]]
            file.write(json.dumps({"messages": messages}) + "\n")
    spec = {"model": lora.MODEL, "data": str(path), "processes": usable_cores()}
    ours, theirs = Peer("chats", spec, package="benchmarks.jobs"), Peer("datasets_chats", spec)
    race = bench.race("Chats into a store", {"glotta": ours}, {"datasets.map": theirs})
    if race.ours["glotta"][0].result.output != race.theirs["datasets.map"][0].result.output:
        sys.exit("glotta and datasets.map made different tokens.")
    return [race.verdict(Target(1.5))]


def main(spec_path: Path, result_path: Path) -> None:
    """glotta's side, with an empty cache."""
    spec = json.loads(spec_path.read_bytes())
    data = Data(train=[Source(path=spec["data"])], max_length=8192)
    options = {"has_chats": True, "from_scratch": False, "now": datetime.now(), "trust_remote_code": False}
    prepared = prepare_tokenizer(
        load_tokenizer(spec["model"]), AutoConfig.from_pretrained(spec["model"]), data, **options
    )
    started = time.perf_counter()
    ids = tokenize(data.train[0], "chat", prepared, data).tokens
    write_whole_job(result_path, len(ids), time.perf_counter() - started, xxhash.xxh3_128_hexdigest(ids.tobytes()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
