"""The recipe: its schema, and how files and overrides become one."""

from glotta.recipe.commented import Setting, commented_yaml, inline
from glotta.recipe.limits import MOST_TOKENS
from glotta.recipe.loading import RecipeLike, load_recipe, recipe_yaml
from glotta.recipe.paths import BUILT_IN_TEMPLATES, anchored
from glotta.recipe.rulm.translation import translate
from glotta.recipe.schema import (
    DURATIONS,
    OBJECTIVE_TITLES,
    PREFERENCE_OBJECTIVE,
    Checkpoint,
    Data,
    DeepSpeed,
    Log,
    Lora,
    Model,
    Preamble,
    Recipe,
    Source,
    Train,
    decided,
    objective_titles,
)
from glotta.recipe.sizes import SIZES, Size
from glotta.recipe.starter import Base, Kind, Survey, default_base, starter_recipe

__all__ = [
    "BUILT_IN_TEMPLATES",
    "DURATIONS",
    "MOST_TOKENS",
    "OBJECTIVE_TITLES",
    "PREFERENCE_OBJECTIVE",
    "SIZES",
    "Base",
    "Checkpoint",
    "Data",
    "DeepSpeed",
    "Kind",
    "Log",
    "Lora",
    "Model",
    "Preamble",
    "Recipe",
    "RecipeLike",
    "Setting",
    "Size",
    "Source",
    "Survey",
    "Train",
    "anchored",
    "commented_yaml",
    "decided",
    "default_base",
    "inline",
    "load_recipe",
    "objective_titles",
    "recipe_yaml",
    "starter_recipe",
    "translate",
]
