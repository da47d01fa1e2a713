"""A small Qwen2 from scratch on novels: glotta against `transformers.Trainer`."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from benchmarks import machine
from benchmarks.contenders import Glotta, Peer
from benchmarks.harness import Bench, Race, Target, Trial, Verdict, run_trial
from benchmarks.peers.trainer_lm import windows

SHAPE = {
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "intermediate_size": 768,
    "tie_word_embeddings": True,
}
VOCABULARY, STEPS, BATCH_SIZE, LENGTH = 8192, 150, 8, 256
RATES = (1e-3, 5e-4, 2e-3, 4e-3)
LADDER = range(15, STEPS + 1, 5)  # a run's rate decays at its end, so each length is a run of its own


def pretraining(bench: Bench) -> list[Verdict]:
    texts = bench.data / "text/pt_novels.jsonl", bench.data / "text/pt_novels_val.jsonl"
    return _race(bench, "Portuguese", *texts, init="default")


def unseen_corpus(bench: Bench) -> list[Verdict]:
    """A novel to which no setting was fitted. A twentieth from its middle is held out, since it ends in footnotes."""
    novel = (bench.data / "text/ru_anna_karenina.txt").read_text("utf-8")
    start, end = (novel.index("\n", len(novel) * twentieths // 20) for twentieths in (10, 11))
    paths = bench.folder / "novel.jsonl", bench.folder / "middle.jsonl"
    for path, text in zip(paths, (novel[:start] + novel[end:], novel[start:end]), strict=True):
        path.write_text(json.dumps({"text": text}) + "\n")
    return _race(bench, "Russian", *paths, init="zero_outputs")


def _race(bench: Bench, language: str, text: Path, held_out: Path, *, init: str) -> list[Verdict]:
    """`init` is that of the runs with Muon."""
    tokenizer = bench.folder / f"tokenizer-{language}"
    command = ["tokenizer", "train", str(text), "--vocab-size", str(VOCABULARY), "--output", str(tokenizer)]
    subprocess.run([sys.executable, "-m", "glotta", *command], check=True, capture_output=True)
    judge = partial(validation_loss, held_out)

    def glotta(init: str = "default", **train: Any) -> Glotta:
        return Glotta(
            {
                "model": {"architecture": "qwen2", "config": SHAPE, "init": init, "tokenizer": str(tokenizer)},
                "data": {"train": str(text), "validation": 0, "max_length": LENGTH},
                "train": {"steps": STEPS, "batch_size": BATCH_SIZE, "precision": bench.precision} | train,
            },
            judge,
        )

    def trainer(rate: float, attention: str = "sdpa", **tuning: Any) -> Peer:
        config = {"max_steps": STEPS, "per_device_train_batch_size": BATCH_SIZE, "bf16": bench.precision == "bf16"}
        # glotta's schedule, since so short a run ends clearly lower with it than with a cosine.
        config |= {"lr_scheduler_type": "warmup_stable_decay", "warmup_steps": STEPS // 10}
        config |= {"lr_scheduler_kwargs": {"num_decay_steps": STEPS * 18 // 100, "decay_type": "linear"}}
        config |= {"learning_rate": rate, "adam_beta2": 0.95}
        spec = {"tokenizer": str(tokenizer), "data": str(text), "length": LENGTH}
        spec |= {"shape": SHAPE | {"attn_implementation": attention}}
        return Peer("trainer_lm", spec | {"config": config | tuning}, judge)

    ours = {"glotta": glotta(optimizer="adamw"), "glotta, compiled": glotta(optimizer="adamw", compile=True)}
    # The rate has no bearing on speed, nor compiling on the loss, so one set of runs tries both.
    theirs = {f"Trainer at {RATES[0]:g}, compiled": trainer(RATES[0], torch_compile=True)}
    theirs |= {f"Trainer at {rate:g}": trainer(rate) for rate in RATES[1:]}
    if machine.favours_eager_attention(bench.precision):
        theirs["Trainer, eager attention"] = trainer(RATES[1], "eager")
        theirs["Trainer, eager attention, compiled"] = trainer(RATES[1], "eager", torch_compile=True)
    race = bench.race(f"Pretraining with AdamW, in {language}", ours, theirs)
    return [race.verdict(Target(1.4)), _time_to_loss(bench, race, glotta(init))]


def _time_to_loss(bench: Bench, race: Race, ours: Glotta) -> Verdict:
    """Trainer is given the loss of its best rate in the time of its fastest setting, which is spared its compiling."""
    goal = min(trial.result.validation_loss for trials in race.theirs.values() for trial in trials)
    theirs = race.theirs[race.their_best]
    their_seconds = median(trial.result.tokens / trial.speed for trial in theirs)
    print(f"\n## Time to Trainer's best validation loss, {goal:.3f}, which takes it {their_seconds:.0f} s\n")
    for steps in LADDER:
        contender = replace(ours, recipe=ours.recipe | {"train": ours.recipe["train"] | {"steps": steps}})
        trials: list[Trial] = [run_trial("glotta", contender)]
        result = trials[0].result
        print(f"glotta with Muon, {steps} steps: {result.validation_loss:.3f} in {result.seconds:.1f} s", flush=True)
        if result.validation_loss <= goal:
            trials += [run_trial("glotta", contender) for _ in range(bench.rounds - 1)]
            speed_up = their_seconds / median(trial.result.seconds for trial in trials)
            return Verdict.of("Time to Trainer's validation loss", speed_up, Target(5), trials, theirs, bench.peak)
    return Verdict.of("Time to Trainer's validation loss (not reached)", 0, Target(5), trials, theirs, bench.peak)


@torch.no_grad()
def validation_loss(text: Path, folder: Path) -> float:
    """By plain transformers in fp32, on the same windows whoever trained the model."""
    disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    rows = windows(text, AutoTokenizer.from_pretrained(folder), LENGTH)
    return sum(model(batch, labels=batch).loss.item() * len(batch) for batch in rows.split(BATCH_SIZE)) / len(rows)
