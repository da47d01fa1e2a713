"""`glotta check`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from glotta.errors import UserError
from glotta.recipe import RecipeLike, load_recipe
from glotta.runs.hub import remembering_answers

if TYPE_CHECKING:
    from glotta.training.preview import Preview


@remembering_answers()
def check(recipe: RecipeLike, overrides: Iterable[str] = (), *, show: int = 3) -> "Preview":
    """What `recipe` would train on, with its first `show` examples. Loads no weights and writes no run folder."""
    loaded = load_recipe(recipe, overrides)
    if show < 0:
        raise UserError(f"--show is {show}.\nGive how many examples to show, or 0.")
    from glotta.parallel.hardware import choose_device
    from glotta.parallel.world import World
    from glotta.training.plan import make_plan
    from glotta.training.preview import preview

    world = World.planned(choose_device(loaded.train.device, key="train.device"))
    return preview(make_plan(loaded, world), show)
