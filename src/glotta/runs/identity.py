"""A run's identity, and which changes to its recipe and inputs a resume allows."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from glotta.recipe import DURATIONS, Recipe, Train

# These change speed or bookkeeping, never what is learned.
_FREE = (
    "output",
    "model.trust_remote_code",
    "model.allow_pickle",
    "model.allow_changed_base",
    "train.device",
    "train.precision",
    "train.strategy",
    "train.deepspeed",
    "train.micro_batch_tokens",
    "train.activation_checkpointing",
    "train.compile",
    "train.matmul",
    "train.eval_every",
    "eval",
    "checkpoint.",
    "log.",
)
# These name files, which are compared by fingerprint.
_BY_FINGERPRINT = ("model.base", "model.revision", "model.tokenizer", "data.template", "data.train")
_SUIT_THE_HARDWARE = tuple(
    f"train.{key}"
    for key in ("precision", "micro_batch_tokens", "activation_checkpointing", "strategy", "compile", "matmul")
)
_DURATIONS = tuple(f"train.{key}" for key in DURATIONS)


@dataclass(frozen=True)
class Identity:
    """The resolved recipe and the input fingerprints of a run, which a resume is compared with."""

    recipe: Recipe  # with every "auto" resolved
    chosen: tuple[str, ...]  # the keys that were "auto"
    fingerprints: dict[str, str]
    steps: int
    started: str  # ISO 8601; what a chat template's clock shows throughout the run
    hardware: str
    name: str = ""  # random; unlike the folder's, it stays the same for the life of the run
    origin: str | None = None  # the checkpoint that --from named
    file_fingerprints: dict[str, str] = field(default_factory=dict)  # of the data. The first release kept none
    commits: dict[str, str] = field(default_factory=dict)  # of the hub models that it opened; a resume keeps to them
    # What the saved tokenizer takes from the data, so that a checkpoint opens without that. Older runs have neither.
    has_chats: bool | None = None
    chat_features: list[str] | None = None  # such as tools and system turns

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"recipe": self.recipe.model_dump(mode="json")}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Identity":
        identity = cls(**stored)
        return replace(identity, recipe=Recipe.from_stored(stored["recipe"]), chosen=tuple(stored["chosen"]))

    def choices_for(self, recipe: Recipe, hardware: str) -> dict[str, Any]:
        """This run's earlier choices for the keys that `recipe` leaves "auto".

        On other hardware, those that depend on the hardware are left out.
        """
        before, open_keys = self.recipe.flat(), open_choices(recipe)
        stale = _SUIT_THE_HARDWARE if hardware != self.hardware else ()
        return {key: before[key] for key in self.chosen if key in open_keys and key not in stale}

    def read_otherwise(self, new: "Identity", corrected: Collection[str]) -> list[str]:
        """The keys whose data gives other tokens in `new` because glotta has changed, and not the files.

        For a run that has no record of its files, those are taken to be the `corrected` keys.
        """
        files = self.file_fingerprints or {key: new.file_fingerprints[key] for key in corrected}
        same = (key for key, found in new.file_fingerprints.items() if files.get(key) == found)
        return [key for key in same if key in self.fingerprints and self.fingerprints[key] != new.fingerprints[key]]

    def steps_for(self, train: Train) -> int | None:
        """This run's number of steps if `train` asks for the same duration, even if its data now counts otherwise."""
        before = self.recipe.train
        asked = train.model_dump(include=set(DURATIONS), exclude_none=True) or {"epochs": 1}
        return self.steps if asked == before.model_dump(include=set(DURATIONS), exclude_none=True) else None

    def differences(self, new: "Identity") -> list[str]:
        """Why `new` is not a continuation of this run: a line for each reason."""
        before, after = _comparable(self.recipe), _comparable(new.recipe)
        if (self.recipe.lora is None) != (new.recipe.lora is None):
            return [f"lora: was {'absent' if new.recipe.lora else 'set'}, now {'set' if new.recipe.lora else 'absent'}"]
        found = [
            f"{key}: was {_shown(before.get(key))}, now {_shown(after.get(key))}"
            for key in after | before
            if before.get(key) != after.get(key)
        ]
        found += [
            f"{name}: the contents differ"
            for name in new.fingerprints | self.fingerprints
            if new.fingerprints.get(name) != self.fingerprints.get(name)
        ]
        if new.steps < self.steps and (not found or _duration(self.recipe) != _duration(new.recipe)):
            found.append(f"{_duration(new.recipe)} is shorter than the run's {_duration(self.recipe)}")
        return found


def open_choices(recipe: Recipe) -> list[str]:
    """The recipe's dotted keys whose value is "auto"."""
    return [key for key, value in recipe.flat().items() if value == "auto"]


def _comparable(recipe: Recipe) -> dict[str, Any]:
    values = {key: value for key, value in recipe.flat().items() if not key.startswith(_FREE)}
    for key in _BY_FINGERPRINT + _DURATIONS:
        del values[key]
    if any(weights := [source.weight for source in recipe.data.train]):
        values["the weights of data.train"] = weights
    config = values.pop("model.config")
    values |= {f"model.config.{key}": value for key, value in config.items()} if isinstance(config, dict) else {}
    if isinstance(values["data.validation"], list):
        values["data.validation"] = "sources"
    return values


def _duration(recipe: Recipe) -> str:
    values = recipe.flat()
    return next(f"{key}={values[key]:.12g}" for key in _DURATIONS if values[key] is not None)


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
