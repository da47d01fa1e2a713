"""What "auto" means, for each kind of job."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from glotta.errors import UserError
from glotta.model import Origin
from glotta.recipe import Recipe
from glotta.runs import open_choices

NEW_TOKEN_RATE = 0.04  # in the size of a typical weight of the embedding

_MAX_LENGTH = 1024
_MOST_WARMUP_STEPS = 2000
_MUON_OVER_ADAMW = 3  # their best rates from scratch


def fill(recipe: Recipe, choices: dict[str, Any]) -> Recipe:
    """The recipe, with `choices` wherever it says "auto"."""
    return recipe.with_values({key: choices[key] for key in open_choices(recipe) if key in choices})


def with_earlier_choices(recipe: Recipe, choices: dict[str, Any]) -> Recipe:
    """A choice that a new key rules out is made afresh. Whether a resume allows the difference is decided later."""
    for key, value in choices.items():
        with suppress(ValidationError):
            recipe = fill(recipe, {key: value})
    return recipe


def with_job_defaults(recipe: Recipe, origin: Origin, *, has_chats: bool) -> Recipe:
    """Everything that can be chosen before the data is tokenized."""
    train, from_scratch = recipe.train, recipe.model.base is None
    if (train.epochs, train.steps, train.tokens) == (None, None, None):
        recipe = recipe.with_values({"train.epochs": 1})
    if train.objective == "masked" and train.mask_rate is None:
        recipe = recipe.with_values({"train.mask_rate": 0.15})
    if train.schedule == "cosine_restarts" and train.cycles is None:
        recipe = recipe.with_values({"train.cycles": 2})
    if train.deepspeed or train.strategy == "deepspeed":
        recipe = recipe.with_values({"train.strategy": "deepspeed", "train.deepspeed": dict(train.deepspeed or {})})
    if train.objective == "dpo" and train.dpo_beta is None:
        recipe = recipe.with_values({"train.dpo_beta": 0.1})
    recipe = fill(recipe, {"train.optimizer": "muon" if _suits_muon(recipe) else "adamw"})
    rate = _rate_from_scratch(recipe, origin) if from_scratch else _rate_for_tuning(recipe, has_chats=has_chats)
    if train.learning_rate == "auto" and train.min_learning_rate > rate:
        raise UserError(
            f"train.min_learning_rate is above the default rate of {rate:g}.", "Set train.learning_rate too."
        )
    choices = {
        "lora.alpha": 2 * recipe.lora.rank if recipe.lora else None,
        "data.max_length": min(_MAX_LENGTH, origin.context or _MAX_LENGTH),
        "train.learning_rate": rate,
        "train.schedule": "cosine_restarts" if train.cycles else "wsd" if from_scratch else "cosine",
        "train.betas": (0.9, 0.95) if from_scratch else (0.9, 0.999),
    }
    return fill(recipe, choices)


def warmup_steps(recipe: Recipe, steps: int) -> int:
    return min(int((0.05 if recipe.model.base else 0.1) * steps), _MOST_WARMUP_STEPS)


def _suits_muon(recipe: Recipe) -> bool:
    """Where it is measured to win. A recipe that names a rate and no optimizer has a rate that was found for AdamW."""
    return recipe.model.base is None and recipe.train.objective == "causal" and recipe.train.learning_rate == "auto"


def _rate_for_tuning(recipe: Recipe, *, has_chats: bool) -> float:
    if recipe.model.train_only:
        return NEW_TOKEN_RATE
    if recipe.train.objective == "dpo":
        return 2e-5 if recipe.lora else 1e-6
    return 2e-4 if recipe.lora else 2e-5 if has_chats else 1e-4


def _rate_from_scratch(recipe: Recipe, origin: Origin) -> float:
    """Wider models need lower rates, and encoders, with their norms after each block, diverge sooner."""
    rate = min(2e-3 * (256 / origin.config.get_text_config().hidden_size) ** 0.75, 3e-3)
    rate *= _MUON_OVER_ADAMW if recipe.train.optimizer == "muon" else 1
    return float(f"{rate / (4 if origin.task == 'masked' else 1):.1g}")
