"""The recipe: its schema, and how files and overrides become one."""

from glotta.recipe.loading import RecipeLike, load_recipe, recipe_yaml
from glotta.recipe.schema import DURATIONS, Checkpoint, Data, Log, Lora, Model, Preamble, Recipe, Source, Train, decided

__all__ = [
    "DURATIONS",
    "Checkpoint",
    "Data",
    "Log",
    "Lora",
    "Model",
    "Preamble",
    "Recipe",
    "RecipeLike",
    "Source",
    "Train",
    "decided",
    "load_recipe",
    "recipe_yaml",
]
