"""Which values of a recipe are paths, and how they become absolute."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glotta.recipe.schema import Section, is_amount

BUILT_IN_TEMPLATES = ("chatml", "alpaca")

_PATHS = {
    "output",
    "model.config",
    "data.train",
    "data.train.path",
    "data.validation",
    "data.validation.path",
    "data.template",
    "eval.data",
    "eval.data.path",
    "log.env_file",
}
_MODELS = {"model.base", "model.tokenizer", "data.train.teacher", "data.validation.teacher"}


def anchored(value: Any, folder: Path, key: str = "") -> Any:
    """`value` with each relative path resolved against `folder`. `key` is the value's dotted key in the recipe."""
    if isinstance(value, Section):
        value = value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        return {name: anchored(item, folder, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [anchored(item, folder, key) for item in value]
    if isinstance(value, os.PathLike):
        return _absolute(os.fspath(value), folder)
    if isinstance(value, str) and value and _is_path(value, key, folder):
        return _absolute(value, folder)
    return value


def _is_path(value: str, key: str, folder: Path) -> bool:
    if key in _MODELS:  # whatever is not on disk may be a hub id
        on_disk = os.path.exists(folder / value)  # noqa: PTH110 - Path.exists raises on a name that is too long
        return on_disk or value.startswith((".", "~")) or value.count("/") > 1
    if key == "data.validation" and is_amount(value):
        return False
    if key == "data.template" and value in BUILT_IN_TEMPLATES:
        return False
    return key in _PATHS and "://" not in value


def _absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111 - Path raises on an unknown ~name
