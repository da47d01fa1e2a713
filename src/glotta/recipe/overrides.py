"""`key.path=value` arguments, applied to a recipe before it is validated."""

from pathlib import Path
from typing import Any

import yaml

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe.document import KeyPath, parse_yaml
from glotta.recipe.paths import anchored
from glotta.recipe.schema import DURATIONS

_TEXT_KEYS = {
    "output",
    "base",
    "tokenizer",
    "path",
    "name",
    "subset",
    "template",
    "system_prompt",
    "project",
    "with_input",
    "without_input",
}
_SOURCE_LISTS = {("data", "train"), ("data", "validation")}


def parse_override(override: str) -> tuple[KeyPath, Any]:
    """Split `key.path=value` into its key path and its parsed value."""
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().replace("[", ".").replace("]", "").split(".")
    if not equals or not all(parts) or dotted.startswith("-"):
        raise UserError(f'"{override}" is not an override.', "Write key.path=value, as in train.learning_rate=1e-4.")
    key = tuple(int(part) if part.isdecimal() else part for part in parts)
    if not text.strip():  # most often a shell variable that was never set
        raise UserError(f"Override {override} has no value.", f"Give one, or write {dotted}=null to remove the key.")
    is_text = key[-1] in _TEXT_KEYS or (key[-1] == "preamble" and not text.startswith("{"))
    if is_text and text != "null":  # YAML would find a mapping, a comment or a number in it
        return key, text
    try:
        return key, parse_yaml(text, f"Override {dotted}")
    except (yaml.YAMLError, ValueError, RecursionError):
        if text.startswith(("[", "{")):
            raise UserError(f"{override}: the value is not valid YAML.", "Check its brackets and quotes.") from None
        return key, text  # such as the glob *.jsonl


def apply_override(tree: dict[str, Any], key: KeyPath, value: Any) -> KeyPath:
    """Set `key` in place, or remove it if `value` is None, and return the key in full.

    Paths in `value` start from the working directory.
    """
    dotted = ".".join(map(str, key))
    value = anchored(value, Path.cwd(), ".".join(part for part in key if isinstance(part, str)))
    key = _with_source_index(tree, key)
    parent: Any = tree
    for depth, part in enumerate(key, start=1):
        if not _has_room_for(parent, part):
            above = ".".join(map(str, key[: depth - 1]))
            remedy = "Set it as a whole."
            if isinstance(parent, list) and parent:
                remedy = f"Name an entry from {above}.0 to {above}.{len(parent) - 1}, or set it as a whole."
            raise UserError(f'Override {dotted}: {above} has no entry "{part}".', f"{remedy}")
        if depth == len(key):
            break
        if isinstance(parent, dict) and parent.get(part) is None:
            if value is None and depth == 1 and part == "lora":  # removing a key of LoRA must not switch it on
                return key
            parent[part] = {}
        if key[:depth] in _SOURCE_LISTS:
            parent[part] = _as_source_list(parent[part])
        parent = parent[part]

    if value is None and (isinstance(parent, list) or parent.get(key[-1]) is not None):
        del parent[key[-1]]
        return key
    if value is not None and key[:-1] == ("train",) and key[-1] in DURATIONS:
        for duration in DURATIONS:
            parent.pop(duration, None)
    if key == ("train", "strategy") and value in ("ddp", "fsdp") and parent.pop("deepspeed", None):
        log.info("train.deepspeed is left out, since train.strategy is now %s.", value)
    parent[key[-1]] = value  # None stays, so that a misspelt key is still noticed
    return key


def _with_source_index(tree: dict[str, Any], key: KeyPath) -> KeyPath:
    """Insert the implied index: with only one source, `data.train.name` means `data.train.0.name`."""
    if key[:2] not in _SOURCE_LISTS or len(key) < 3 or isinstance(key[2], int):
        return key
    sources = tree["data"].get(key[1]) if isinstance(tree.get("data"), dict) else None
    return key if isinstance(sources, list) and len(sources) > 1 else (*key[:2], 0, *key[2:])


def _has_room_for(parent: Any, part: str | int) -> bool:
    """Whether `parent[part]` can be assigned."""
    if isinstance(parent, list):
        return isinstance(part, int) and part < len(parent)
    return isinstance(parent, dict) and isinstance(part, str)


def _as_source_list(sources: Any) -> list[Any]:
    if isinstance(sources, int | float) or sources == "auto":  # a held-out amount gives way to a source
        return [{}]
    sources = sources if isinstance(sources, list) else [sources]
    return [{"path": source} if isinstance(source, str) else source for source in sources]
