"""How many tokens this machine trains on in some minutes, from timing a few real steps."""

from collections.abc import Callable

from glotta.console import log, muted
from glotta.hardware import World, release_memory
from glotta.planning import make_plan, preview_of
from glotta.recipe import Recipe, decided
from glotta.training import time_steps

_ROUNDS = 20


def tokens_in(minutes: float, recipe_for: Callable[[int], Recipe], world: World, guess: int) -> int:
    """`recipe_for` gives the main stage's recipe for a budget, on which its batch depends."""
    log.info("Timing a few steps, to fit the budget to %g minutes.", minutes)
    with muted(True):
        plan = make_plan(recipe_for(guess), world)
        if world.size > 1:  # which this process cannot run alone
            seconds = preview_of(plan, world, 0).estimated_seconds
        else:
            fixed, per_token = time_steps(plan, world)
    release_memory()
    if world.size > 1:
        log.info("With several devices, the time is estimated from the speed of one.")
        return round(guess * 60 * minutes / seconds)
    tokens = guess
    for _ in range(_ROUNDS):
        recipe = recipe_for(tokens)
        batch = recipe.train.batch_size * decided(recipe.data.max_length)
        tokens = max(1, round(60 * minutes / (per_token + fixed / batch)))
    return tokens
