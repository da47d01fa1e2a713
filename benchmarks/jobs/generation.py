"""Greedy answers of SmolLM2-135M-Instruct to a file of prompts: glotta against transformers."""

import json
import sys
import time
from itertools import islice
from pathlib import Path

from benchmarks.contenders import Peer
from benchmarks.harness import Bench, Target, Verdict
from benchmarks.jobs.lora import MODEL, chats
from benchmarks.peers.measure import write_whole_job
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.model import Trust

PROMPTS, MAX_NEW_TOKENS = 128, 256
SETTINGS = ((8, "dynamic"), (16, "dynamic"), (32, "dynamic"), (16, "static"))  # the batch size and the cache


def generation(bench: Bench) -> list[Verdict]:
    if bench.precision != "fp32":  # in which answers would differ by rounding
        return []
    questions = [chat["messages"][:1] for chat in islice(chats(bench.data), PROMPTS)]
    spec = {"model": MODEL, "prompts": questions, "max_new_tokens": MAX_NEW_TOKENS}
    theirs = {
        f"generate, batch {size}, {cache} cache": Peer("generate", spec | {"batch_size": size, "cache": cache})
        for size, cache in SETTINGS
    }
    race = bench.race("Generation", {"glotta": Peer("generation", spec, package="benchmarks.jobs")}, theirs)
    ours, expected = race.ours["glotta"][0].result.output, race.theirs[race.their_best][0].result.output
    same, lengths = sum(one == other for one, other in zip(ours, expected, strict=True)), sorted(map(len, ours))
    print(f"\n{same} of {PROMPTS} answers are the same. They have {lengths[0]} to {lengths[-1]} tokens.", flush=True)
    return [race.verdict(Target(2))]


def main(spec_path: Path, result_path: Path) -> None:
    """glotta's side. The clock runs from loaded weights and encoded prompts, and includes the trial of the model."""
    spec = json.loads(spec_path.read_bytes())
    generator = Generator(LanguageModel(spec["model"], Trust(False, False, False), device="cpu"))
    decoder, prompts = generator.decoder, [generator.encode_chat(messages) for messages in spec["prompts"]]
    started = time.perf_counter()
    answers = [each.ids for each in decoder.continue_all(prompts, Sampling(spec["max_new_tokens"]), None)]
    write_whole_job(result_path, sum(map(len, answers)), time.perf_counter() - started, answers)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
