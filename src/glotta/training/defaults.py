"""What "auto" means, for each kind of job."""

from typing import Any

from transformers import PreTrainedConfig

from glotta.errors import UserError
from glotta.model.config import context_length
from glotta.recipe import Recipe
from glotta.runs.identity import open_choices

_MAX_LENGTH = 1024
_WARMUP_SHARE = 0.05
_MOST_WARMUP_STEPS = 2000


def fill(recipe: Recipe, choices: dict[str, Any]) -> Recipe:
    """The recipe, with `choices` wherever it says "auto"."""
    return recipe.with_values({key: choices[key] for key in open_choices(recipe) if key in choices})


def with_job_defaults(recipe: Recipe, config: PreTrainedConfig, *, has_chats: bool) -> Recipe:
    """Everything that can be chosen before the data is tokenized."""
    train = recipe.train
    if (train.epochs, train.steps, train.tokens) == (None, None, None):
        recipe = recipe.with_values({"train.epochs": 1})
    rate = 2e-4 if recipe.lora else 2e-5 if has_chats else 1e-4
    if train.learning_rate == "auto" and train.min_learning_rate > rate:
        raise UserError(f"train.min_learning_rate is above the default rate of {rate:g}.\nSet train.learning_rate too.")
    choices = {
        "lora.alpha": 2 * recipe.lora.rank if recipe.lora else None,
        "data.max_length": min(_MAX_LENGTH, context_length(config) or _MAX_LENGTH),
        "train.optimizer": "adamw",
        "train.learning_rate": rate,
        "train.schedule": "cosine",
        "train.betas": (0.9, 0.999),
    }
    return fill(recipe, choices)


def warmup_steps(steps: int) -> int:
    return min(int(_WARMUP_SHARE * steps), _MOST_WARMUP_STEPS)
