"""Which values of a recipe are paths, and how they become absolute."""

import glob
import os
from pathlib import Path
from typing import Any

BUILT_IN_TEMPLATES = ("chatml",)

_PATHS = {"output", "data.train", "data.train.path", "data.validation", "data.validation.path", "data.template"}
_MODELS = {"model.base", "model.tokenizer"}


def anchored(value: Any, folder: Path, key: str = "") -> Any:
    """`value`, which stands at the dotted `key` of a recipe, with each relative path made to start from `folder`."""
    if isinstance(value, dict):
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
        return value.startswith((".", "~")) or value.count("/") > 1 or (folder / value).exists()
    if key == "data.validation" and (value == "auto" or _is_number(value)):
        return False
    if key == "data.template" and value in BUILT_IN_TEMPLATES:
        return False
    return key in _PATHS and "://" not in value


def _absolute(path: str, folder: Path) -> str:
    if "*" in path:  # brackets in the folder's name are no part of the user's pattern
        folder = Path(glob.escape(str(folder)))
    return os.path.normpath(folder / Path(path).expanduser())


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
