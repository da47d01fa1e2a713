"""The objectives that `train.objective` can name."""

from glotta.errors import UserError
from glotta.objectives.base import Objective
from glotta.objectives.causal import Causal
from glotta.objectives.dpo import Dpo
from glotta.objectives.masked import Masked
from glotta.recipe import OBJECTIVE_TITLES, Train, objective_titles

OBJECTIVES: dict[str, type[Objective]] = {kind.name: kind for kind in (Causal, Masked, Dpo)}


def register(kind: type[Objective]) -> type[Objective]:
    """Lets recipes in this process name an objective that is defined outside glotta."""
    if unknown := [key for key in kind.options if key not in Train.model_fields]:
        problem = f"The objective {kind.name} has the option {unknown[0]}, and a recipe has no key train.{unknown[0]}."
        raise UserError(problem, "Add the key to the schema, or keep the value in the class.")
    OBJECTIVES[kind.name] = kind
    OBJECTIVE_TITLES.setdefault(kind.name, objective_titles(kind.name))
    return kind
