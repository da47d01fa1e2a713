"""Checks on a model's folder before it is opened: which files it needs, and that they are sound."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from glotta.errors import UserError
from glotta.runs.adaptations.folder import AdaptationFolder
from glotta.runs.folder import RunFolder
from glotta.storage import read_json, real_path, refusing_damage

Locator = TypeVar("Locator", bound=Callable[..., Any])

_SETTINGS = (
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "[!.]*.index.json",
)
_being_located: ContextVar[tuple[Any, ...]] = ContextVar("being_located", default=())


def local_model_files(model: str) -> Iterator[Path]:
    """The folder that a MODEL argument names and the files in it, then those of its base. The hub is not asked."""
    seen: set[Path] = set()
    while model and os.path.isdir(folder := Path(os.path.expanduser(model)).absolute()):  # noqa: PTH111, PTH112
        if RunFolder(folder).exists() or AdaptationFolder(folder).exists():
            folder = RunFolder(folder).model
        if real_path(folder) in seen:
            return
        seen.add(real_path(folder))
        yield folder
        model = ""
        with suppress(OSError, ValueError, KeyError, TypeError):  # whoever opens the model says what is wrong with it
            yield from (entry for entry in folder.iterdir() if entry.is_file())
            model = os.fspath(read_json(folder / "adapter_config.json")["base_model_name_or_path"])


def require_sound_settings(folder: Path) -> None:
    """Refuse a model whose small JSON files are damaged. transformers would pass over some of them in silence."""
    for file in (file for pattern in _SETTINGS for file in folder.glob(pattern)):
        with refusing_damage(file, "Restore it, or save the model again."):
            if not isinstance(read_json(file), dict):
                raise ValueError("it holds no JSON object")


def refusing_endless_bases(locate: Locator) -> Locator:
    """Make `locate`, which calls itself for an adapter's base, refuse a model that it is locating already."""

    @wraps(locate)
    def guarded(model: str | os.PathLike[str], *others: Any, **options: Any) -> Any:
        if (call := (os.fspath(model), others, options)) in _being_located.get():
            remedy = "Correct base_model_name_or_path in its adapter_config.json."
            raise UserError(f"the chain of bases of {model} leads back to itself.", remedy)
        token = _being_located.set((*_being_located.get(), call))
        try:
            return locate(model, *others, **options)
        finally:
            _being_located.reset(token)

    return cast(Locator, guarded)
