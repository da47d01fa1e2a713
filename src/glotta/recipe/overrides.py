"""`key.path=value` arguments, applied to a recipe before it is validated."""

from pathlib import Path
from typing import Any

import yaml

from glotta.errors import UserError
from glotta.recipe.document import KeyPath
from glotta.recipe.paths import anchored
from glotta.recipe.schema import DURATIONS

_FREE_TEXT = {("data", "system_prompt")}
_SOURCE_LISTS = {("data", "train"), ("data", "validation")}


def parse_override(override: str) -> tuple[KeyPath, Any]:
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().replace("[", ".").replace("]", "").split(".")
    if not equals or not all(parts):
        raise UserError(f'"{override}" is not an override.\nWrite key.path=value, as in train.learning_rate=1e-4.')
    key = tuple(int(part) if part.isdecimal() else part for part in parts)
    if key in _FREE_TEXT and text != "null":  # to YAML, a colon in a sentence starts a mapping
        return key, text
    try:
        return key, yaml.safe_load(text)
    except yaml.YAMLError:
        if text.startswith(("[", "{")):
            raise UserError(f"{override}: the value is not valid YAML.\nCheck its brackets and quotes.") from None
        return key, text  # such as the glob *.jsonl


def apply_override(tree: dict[str, Any], key: KeyPath, value: Any) -> None:
    """Set `key` in place, or remove it if `value` is None. Paths in `value` start from the working directory."""
    dotted = ".".join(map(str, key))
    value = anchored(value, Path.cwd(), ".".join(part for part in key if isinstance(part, str)))
    parent: Any = tree
    for depth, part in enumerate(key, start=1):
        if not _has_room_for(parent, part):
            above = ".".join(map(str, key[: depth - 1]))
            remedy = f"It has {len(parent)}, as in {above}.0." if isinstance(parent, list) else "Set it as a whole."
            raise UserError(f'Override {dotted}: {above} has no entry "{part}".\n{remedy}')
        if depth == len(key):
            break
        if isinstance(parent, dict) and parent.get(part) is None:
            if value is None and depth == 1 and part == "lora":  # removing a key of LoRA must not switch it on
                return
            parent[part] = {}
        if key[:depth] in _SOURCE_LISTS:
            parent[part] = _as_source_list(parent[part])
        parent = parent[part]

    if value is None and isinstance(parent, list):
        del parent[int(key[-1])]
        return
    if value is not None and key[0] == "train" and key[-1] in DURATIONS:
        for duration in DURATIONS:
            parent.pop(duration, None)
    parent[key[-1]] = value  # None stays, so that a misspelt key is still noticed


def _has_room_for(parent: Any, part: str | int) -> bool:
    if isinstance(parent, list):
        return isinstance(part, int) and part < len(parent)
    return isinstance(parent, dict) and isinstance(part, str)


def _as_source_list(sources: Any) -> list[Any]:
    sources = sources if isinstance(sources, list) else [sources]
    return [{"path": source} if isinstance(source, str) else source for source in sources]
