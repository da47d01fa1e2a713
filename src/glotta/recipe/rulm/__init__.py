"""rulm's training configs (github.com/IlyaGusev/rulm) as recipes."""

from glotta.recipe.rulm.translation import translate

__all__ = ["translate"]
