"""The page on which a speaker judges two models' answers without knowing whose they are."""

import random
from pathlib import Path
from typing import Any

from glotta.console import counted, log
from glotta.errors import UserError
from glotta.recipe import PREFERENCE_OBJECTIVE
from glotta.records import Prompt, find_flaw
from glotta.reporting.inputs import Answer
from glotta.reporting.page import template_file, write_page
from glotta.storage import fingerprint


def write_vote(path: Path, models: list[str], prompts: list[Prompt], answers: list[list[Answer]], seed: int) -> None:
    """`answers` has each model's. The prompts are shuffled, and each model's answer comes first for half of them."""
    rounds = [(prompt, pair) for prompt, *pair in zip(prompts, *answers, strict=True)]
    differing = [(prompt, pair) for prompt, pair in rounds if pair[0].text.strip() != pair[1].text.strip()]
    if not differing:
        raise UserError(
            "The two models answer every prompt alike.", "Give other models or prompts, or a --temperature."
        )
    if alike := len(rounds) - len(differing):
        log.info("Left out %s that both models answer alike.", counted(alike, "prompt"))
    lots = random.Random(seed)
    firsts = lots.sample([number % 2 for number in range(len(differing))], len(differing))
    items = [
        _item(prompt, pair, first)
        for (prompt, pair), first in zip(lots.sample(differing, len(differing)), firsts, strict=True)
    ]
    ballot = {
        "models": models,
        "items": items,
        "alike": alike,
        "objective": PREFERENCE_OBJECTIVE,
        "id": fingerprint(models, items),
    }
    write_page(path, "vote", [template_file("vote.js")], ballot=ballot)
    log.info("Wrote %s, with %s to judge. It works offline, in any browser.", path, counted(len(items), "pair"))


def _item(prompt: Prompt, pair: list[Answer], first: int) -> dict[str, Any]:
    sides = [
        {"model": model, "text": pair[model].text.strip(), "isCut": pair[model].is_cut} for model in (first, 1 - first)
    ]
    can_train = all(answer.text.strip() and not find_flaw(answer.text) for answer in pair)
    return {"prompt": prompt.messages, "tools": prompt.tools, "sides": sides, "canTrain": can_train}
