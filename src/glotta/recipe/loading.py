"""From a file or a mapping, with overrides, to a validated recipe whose paths are absolute; and back to YAML."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from glotta.console import shown_number
from glotta.errors import UserError
from glotta.recipe.document import KeyPath, format_yaml, read_document
from glotta.recipe.limits import require_modest_aliases, sizes_beyond_limits
from glotta.recipe.mistakes import explain
from glotta.recipe.overrides import apply_override, parse_override
from glotta.recipe.paths import anchored
from glotta.recipe.schema import Recipe

RecipeLike = Recipe | Mapping[str, Any] | str | os.PathLike[str]


def load_recipe(recipe: RecipeLike, overrides: Iterable[str] = ()) -> Recipe:
    """Read a recipe and apply `key.path=value` overrides to it."""
    lines: dict[KeyPath, int] = {}
    if isinstance(recipe, Recipe | Mapping):
        require_modest_aliases(dict(recipe), "The recipe")
        origin, tree = "The recipe", anchored(recipe, Path.cwd())
    else:
        written, lines = read_document(Path(recipe))
        require_modest_aliases(written, os.fspath(recipe))  # JSON has no aliases, and may be as deep
        origin, tree = os.fspath(recipe), anchored(written, Path(recipe).parent.resolve())

    overridden: dict[KeyPath, str] = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, value = parse_override(override)
        overridden[apply_override(tree, key, value)] = override

    def place_of(key: KeyPath) -> str:
        # An override is to blame if it set the key, what holds the key, or something inside it.
        if blamed := [text for other, text in overridden.items() if other[: len(key)] == key[: len(other)]]:
            return f"Override {' '.join(blamed)}"
        for length in range(len(key), 0, -1):
            if key[:length] in lines:
                return f"{origin}, line {lines[key[:length]]}"
        return origin

    # Here and not in the schema, which also reads the recipes that runs have stored.
    for key, value, limit in sizes_beyond_limits(tree):
        problem = f"{place_of(key)}: {'.'.join(key)} is {shown_number(value)}, which is above the limit."
        raise UserError(problem, f"Give at most {limit}.")
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        raise UserError(explain(error, place_of)) from None


def recipe_yaml(recipe: Recipe) -> str:
    return format_yaml(recipe.model_dump(mode="json"))
