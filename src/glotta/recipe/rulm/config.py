"""A rulm config that tracks which keys have been read, so that the unused ones can be reported."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from glotta.errors import UserError
from glotta.recipe.document import read_document

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


class Config:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path}: no such file.", "Give one of rulm's JSON configs.")
        tree, lines = read_document(path)
        if not isinstance(tree.get("trainer"), dict) or not tree.get("model_name"):
            raise UserError(f"{path} is not a training config of rulm's.", "One has the keys trainer and model_name.")
        self.path = path
        self.notes: list[str] = []  # where the recipe departs from the config
        self._lines = {".".join(map(str, key)): line for key, line in lines.items()}
        self._given = dict(_flat(tree))
        self._taken: set[str] = set()

    def has(self, section: str) -> bool:
        return any(key.startswith(f"{section}.") for key in self._given)

    def take(self, key: str, kind: type | tuple[type, ...], default: Any = None) -> Any:
        """Return the type-checked value of a dotted key, and mark it as used. `default` is rulm's own default."""
        if key not in self._given:
            if key in self._lines and default:
                self.notes.append(f"{key} has no value, so it is taken to be {default}.")
            return default
        self._taken.add(key)
        value, kinds = self._given[key], kind if isinstance(kind, tuple) else (kind,)
        if type(value) in kinds or (type(value) is int and float in kinds):
            return value
        if type(value) is float and int in kinds and value.is_integer():
            return int(value)
        raise self.refusal(key, f"is not {' or '.join(_WORDS[kind] for kind in kinds)}", "Correct it.")

    def choose(self, key: str, counterparts: Mapping[str, str], default: str) -> str:
        """Take a choice and return glotta's name for it. If there is none, note that and return `default`'s."""
        choice = self.take(key, str, default)
        if choice not in counterparts:
            self.replaced(key, counterparts[default])
        return counterparts.get(choice, counterparts[default])

    def agree(self, settled: Mapping[str, Any]) -> None:
        """Mark as used the keys whose value equals that in `settled`, which is what glotta always does."""
        self._taken.update(key for key, value in settled.items() if self._given.get(key) == value)

    def include(self, section: str, path: Path) -> None:
        """Read another file as a section of this one."""
        self._given |= dict(_flat(read_document(path)[0], f"{section}."))

    def find(self, name: str) -> Path | None:
        """The path `name` in the config's folder or its parent, or None if it is in neither.

        rulm runs in the folder above its configs, and its paths start there.
        """
        folder = Path(os.path.abspath(self.path)).parent  # noqa: PTH100 - also removes "..", and follows no link
        places = (os.path.normpath(start / name) for start in (folder, folder.parent))
        return next((Path(place) for place in places if os.path.exists(place)), None)  # noqa: PTH110 - never raises

    def replaced(self, key: str, by: str) -> None:
        """Note that `key` has no counterpart in glotta, and that the recipe has `by` instead."""
        self.notes.append(f"{self._shown(key)} has no counterpart. The recipe has {by} in its place.")

    def refusal(self, key: str, cause: str, remedy: str) -> UserError:
        """An error about `key`, with its line and value, for the caller to raise."""
        place = f"{self.path}, line {self._lines[key]}" if key in self._lines else self.path
        return UserError(f"{place}: {self._shown(key)} {cause}.", f"{remedy}")

    def left_over(self) -> list[str]:
        """The keys that were never used, as `key=value`."""
        return [self._shown(key) for key in self._given if key not in self._taken]

    def _shown(self, key: str) -> str:
        return f"{key}={json.dumps(self._given[key], ensure_ascii=False, default=str)}" if key in self._given else key


def _flat(tree: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{above}{name}.")
        elif value is not None:
            yield f"{above}{name}", value
