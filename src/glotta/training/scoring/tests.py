"""Scores the recipe's `eval` tasks on the model as it trains."""

from itertools import islice

from glotta.console import Progress
from glotta.evaluation import Outcome
from glotta.evaluation.tasks.choice import EncodedQuestions
from glotta.training.scoring.validation import token_losses
from glotta.training.step import Stepper

_QUESTIONS_AT_ONCE = 256


def score_tests(stepper: Stepper, tests: dict[str, EncodedQuestions]) -> dict[str, Outcome]:
    """Every process must call it, and each gets the whole result."""
    return {name: test.outcome(_summed_losses(stepper, name, test)) for name, test in tests.items()}


def _summed_losses(stepper: Stepper, name: str, test: EncodedQuestions) -> list[list[float]]:
    units, found = test.fitting, list[list[float]]()
    with Progress(f"Scoring {name}", len(units)) as progress:
        for start in range(0, len(units), _QUESTIONS_AT_ONCE):
            nearby = units[start : start + _QUESTIONS_AT_ONCE]
            losses = iter(token_losses(stepper, [segment for unit in nearby for segment in unit]))
            found += [[each.double().sum().item() for each in islice(losses, len(unit))] for unit in nearby]
            progress.update(len(found), f"{len(found):,}/{len(units):,} examples")
    return found
