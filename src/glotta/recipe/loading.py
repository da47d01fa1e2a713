"""From a file or a mapping, with overrides, to a validated recipe whose paths are absolute; and back to YAML."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from glotta.errors import UserError
from glotta.recipe.document import KeyPath, read_document
from glotta.recipe.mistakes import explain
from glotta.recipe.overrides import apply_override, parse_override
from glotta.recipe.paths import anchored
from glotta.recipe.schema import Recipe

RecipeLike = Recipe | Mapping[str, Any] | str | os.PathLike[str]


def load_recipe(recipe: RecipeLike, overrides: Iterable[str] = ()) -> Recipe:
    """Read a recipe and apply `key.path=value` overrides to it."""
    lines: dict[KeyPath, int] = {}
    if isinstance(recipe, Recipe | Mapping):
        origin, folder = "The recipe", Path.cwd()
        tree = recipe.model_dump(mode="json", exclude_unset=True) if isinstance(recipe, Recipe) else dict(recipe)
    else:
        origin, folder = os.fspath(recipe), Path(recipe).absolute().parent
        tree, lines = read_document(Path(recipe))
    tree = anchored(tree, folder)

    overridden: dict[KeyPath, str] = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, value = parse_override(override)
        apply_override(tree, key, value)
        overridden[key] = override

    def place_of(key: KeyPath) -> str:
        for length in range(len(key), 0, -1):
            if key[:length] in overridden:
                return f"Override {overridden[key[:length]]}"
        for length in range(len(key), 0, -1):
            if key[:length] in lines:
                return f"{origin}, line {lines[key[:length]]}"
        return origin

    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        raise UserError(explain(error, place_of)) from None


def recipe_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=120)
