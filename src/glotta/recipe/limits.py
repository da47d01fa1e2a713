"""The most that a recipe may ask for. Each limit is far above real use, and is there to fail before time or memory."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from glotta.errors import UserError

MOST_TOKENS = 10**15

_MOST_STEPS = 10**9
_MOST_LAYERS = 10_000
_MOST_FACTOR = 10**30  # fp32 ends at 3e38
_SIZES = {
    "train.epochs": 10**6,
    "train.steps": _MOST_STEPS,
    "train.warmup_steps": _MOST_STEPS,
    "train.cycles": _MOST_STEPS,
    "train.tokens": MOST_TOKENS,
    "train.micro_batch_tokens": MOST_TOKENS,
    "train.batch_size": 10**6,
    "data.max_length": 10**8,
    "lora.rank": 2**16,
    **{f"model.config.{key}": _MOST_LAYERS for key in ("num_hidden_layers", "num_layers", "n_layer", "n_layers")},
    **{f"train.{kind}learning_rate": _MOST_FACTOR for kind in ("", "min_", "embedding_", "new_token_")},
    "train.weight_decay": _MOST_FACTOR,
    "lora.alpha": _MOST_FACTOR,
}
_MOST_REPEATED_VALUES = 100_000
_MOST_REPEATED_CHARACTERS = 10_000_000
_MOST_DEPTH = 100


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


def sizes_beyond_limits(tree: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    """The key, the value and the limit of each number in a recipe, not yet validated, that is too large."""
    for dotted, limit in _SIZES.items():
        value: Any = tree
        for part in (key := tuple(dotted.split("."))):
            value = value.get(part) if isinstance(value, dict) else None
        try:
            if (float(value) if isinstance(value, str) else value) > limit:
                yield key, value, f"{limit:,}" if limit <= MOST_TOKENS else f"{limit:g}"
        except (TypeError, ValueError):
            pass  # no number, which is for the schema to judge


def require_modest_aliases(root: Any, place: str) -> None:
    """Refuse YAML nodes, or plain values, that repeat too much once each alias is written out.

    A few lines can stand for billions of values. Each node is measured once, so this takes no longer than parsing.
    """
    extents: dict[int, _Extent] = {}
    repeated_values = repeated_characters = 0

    def measure(node: Any, level: int) -> _Extent:
        nonlocal repeated_values, repeated_characters
        known = extents.get(id(node))
        if level + (known.depth if known else 1) > _MOST_DEPTH:
            cause = f"it is nested more than {_MOST_DEPTH} levels deep, or an alias in it holds itself"
            raise UserError(f"{place}: not a readable recipe: {cause}.", "Write it as plain YAML.")
        if known:
            repeated_values += known.values
            repeated_characters += known.characters
            if repeated_values > _MOST_REPEATED_VALUES or repeated_characters > _MOST_REPEATED_CHARACTERS:
                limit = f"{_MOST_REPEATED_VALUES:,} values or {_MOST_REPEATED_CHARACTERS:,} characters"
                raise UserError(f"{place}: its aliases repeat more than the limit of {limit}.", "Use fewer.")
            return known
        content = node.value if isinstance(node, yaml.Node) else node
        parts = [measure(part, level + 1) for part in _parts(node)]
        extents[id(node)] = extent = _Extent(
            1 + sum(part.values for part in parts),
            len(content) if isinstance(content, str) else sum(part.characters for part in parts),
            1 + max((part.depth for part in parts), default=0),
        )
        return extent

    measure(root, 0)


def _parts(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    if isinstance(node, yaml.SequenceNode):
        return node.value
    if isinstance(node, Mapping):
        return list(node.values())
    return list(node) if isinstance(node, list | tuple) else []
