"""The files of a model on this machine, found without asking the hub."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glotta.errors import UserError
from glotta.runs.adaptation import AdaptationFolder
from glotta.runs.folder import RunFolder
from glotta.storage import read_json, real_path, refusing_damage

_SETTINGS = ("config.json", "adapter_config.json", "generation_config.json", "tokenizer_config.json", "*.index.json")


def local_model_files(model: str) -> Iterator[Path]:
    """The folder that a MODEL argument names and the files in it, and the same of an adapter's base."""
    for folder in _base_chain(model):
        yield folder
        with suppress(OSError):  # whoever opens the model says what is wrong with it
            yield from (entry for entry in folder.iterdir() if entry.is_file())


def require_sound_model(folder: Path) -> None:
    """Refuse a model folder whose settings are damaged, and an adapter whose chain of bases has no end."""
    for file in (file for pattern in _SETTINGS for file in folder.glob(pattern)):
        with refusing_damage(file, "Restore it, or save the model again."):
            if not isinstance(read_json(file), dict):
                raise ValueError("it holds no JSON object")
    passed: list[Path] = []
    for each in map(real_path, _base_chain(str(folder))):
        if each in passed:
            chain = " -> ".join(map(str, (*passed, each)))
            raise UserError(
                f"{folder} is an adapter whose chain of bases leads back to itself: {chain}.",
                "Correct base_model_name_or_path in its adapter_config.json.",
            )
        passed.append(each)


def _base_chain(model: str) -> Iterator[Path]:
    """The model's folder, then its base's and so on while they are local. A loop ends with its first repeat."""
    seen: set[Path] = set()
    while model and os.path.isdir(folder := Path(os.path.expanduser(model)).absolute()):  # noqa: PTH111, PTH112
        if RunFolder(folder).exists() or AdaptationFolder(folder).exists():
            folder = RunFolder(folder).model
        yield folder
        if real_path(folder) in seen:
            return
        seen.add(real_path(folder))
        try:
            model = os.fspath(read_json(folder / "adapter_config.json")["base_model_name_or_path"])
        except (OSError, ValueError, KeyError, TypeError):
            return
