"""The objectives that `train.objective` can name."""

from glotta.objectives.base import Objective
from glotta.objectives.causal import Causal
from glotta.objectives.dpo import Dpo
from glotta.objectives.masked import Masked
from glotta.recipe import OBJECTIVE_TITLES, ObjectiveTitles

OBJECTIVES: dict[str, type[Objective]] = {kind.name: kind for kind in (Causal, Masked, Dpo)}


def register(kind: type[Objective]) -> type[Objective]:
    """Lets recipes in this process name an objective that is defined outside glotta."""
    OBJECTIVES[kind.name] = kind
    OBJECTIVE_TITLES.setdefault(kind.name, ObjectiveTitles(kind.name, kind.name))
    return kind
