"""What "auto" means for the optimizer and the schedule, and the record of every such choice."""

from typing import Any

import torch

from glotta.console import log
from glotta.errors import UserError
from glotta.hardware import DTYPES, best_precision
from glotta.objectives import Defaults
from glotta.optim import OptimizerSpec, Schedule
from glotta.recipe import Recipe, Train

NEW_TOKEN_RATE = 0.04  # in the size of a typical weight of the embedding
_MOST_WARMUP_STEPS = 2000
_MUON_OVER_ADAMW = 3  # the ratio of their best rates from scratch


class Choices:
    """Resolves a recipe's "auto" keys one by one. A choice that an earlier attempt made comes before a default."""

    def __init__(self, recipe: Recipe, earlier: dict[str, Any] | None = None) -> None:
        self._recipe = recipe
        self._values = recipe.flat() | (earlier or {})
        self._made = dict(earlier or {})

    def __getitem__(self, key: str) -> Any:
        """The value of a dotted key, which is "auto" until it is chosen."""
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = self._made[key] = value

    def choose(self, key: str, default: Any) -> Any:
        """The key's value, after setting it to `default` if it is "auto" or None. A callable `default` is called."""
        if self[key] in ("auto", None):
            self[key] = default() if callable(default) else default
        return self[key]

    def resolved_recipe(self) -> Recipe:
        """The recipe with every choice written into it, as the run folder records it."""
        return self._recipe.with_values(self._made)


def choose_optimizer(
    recipe: Recipe, choices: Choices, defaults: Defaults, *, width: int, has_chats: bool, device: torch.device
) -> OptimizerSpec:
    """The optimizer and its peak learning rate. `width` is the model's hidden size."""
    train, from_scratch = recipe.train, recipe.model.base is None
    # A recipe that names a rate and no optimizer has a rate that was found for AdamW.
    is_free = from_scratch and choices["train.learning_rate"] == "auto"
    name = choices.choose("train.optimizer", defaults.scratch_optimizer if is_free else "adamw")
    if from_scratch:
        default = _rate_from_scratch(width, name, defaults)
    elif recipe.model.train_only:
        default = NEW_TOKEN_RATE
    else:
        default = defaults.lora_rate if recipe.lora else defaults.chat_rate if has_chats else defaults.text_rate
    rate = choices.choose("train.learning_rate", default)
    if train.min_learning_rate > rate:
        problem = f"train.min_learning_rate is above the default rate of {rate:g}."
        raise UserError(problem, "Set train.learning_rate too.")
    first, second = choices.choose("train.betas", (0.9, 0.95) if from_scratch else (0.9, 0.999))
    is_exact = choices["train.precision"] == "fp32"  # not TF32, which rounds as half precision does
    return OptimizerSpec(
        name=name,
        learning_rate=rate,
        betas=(first, second),
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
        embedding_learning_rate=train.embedding_learning_rate,
        new_token_learning_rate=train.new_token_learning_rate,
        muon_type=torch.float32 if is_exact else DTYPES[best_precision(device)],
    )


def choose_schedule(train: Train, choices: Choices, peak: float, steps: int, *, from_scratch: bool) -> Schedule:
    if train.cycles:
        choices["train.schedule"] = "cosine_restarts"
    kind = choices.choose("train.schedule", "wsd" if from_scratch else "cosine")
    cycles = choices.choose("train.cycles", 2) if kind == "cosine_restarts" else 1
    warmup = choices.choose("train.warmup_steps", min(int((0.1 if from_scratch else 0.05) * steps), _MOST_WARMUP_STEPS))
    if warmup > steps:
        log.warning("The warm-up is longer than the run's %d steps, so the full rate is never reached.", steps)
    return Schedule(kind, peak, steps, warmup, train.min_learning_rate, cycles)


def _rate_from_scratch(width: int, optimizer: str, defaults: Defaults) -> float:
    """The peak rate for random weights. Wider models need lower ones."""
    rate = min(2e-3 * (256 / width) ** 0.75, 3e-3) * (_MUON_OVER_ADAMW if optimizer == "muon" else 1)
    return float(f"{rate * defaults.scratch_rate_factor:.1g}")
