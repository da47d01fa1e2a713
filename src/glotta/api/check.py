"""`glotta check`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from glotta.api.command.interim import recipe_with_model_files
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.recipe import RecipeLike, load_recipe

if TYPE_CHECKING:
    from glotta.planning import Preview


@command_scope()
def check(recipe: RecipeLike, overrides: Iterable[str] = (), *, show: int = 3) -> "Preview":
    """What `recipe` would train on, with its first `show` examples. Loads no weights and writes no run folder."""
    loaded = load_recipe(recipe, overrides)
    if show < 0:
        raise UserError(f"--show is {show}.", "Give how many examples to show, or 0.")
    from glotta.exporting import export_obstacles
    from glotta.hardware import World, choose_device
    from glotta.planning import make_plan, preview_of

    world = World.planned(choose_device(loaded.train.device, key="train.device"))
    plan = make_plan(recipe_with_model_files(loaded), world)
    exports = export_obstacles(plan.inputs.model.config, plan.inputs.tokenizer.tokenizer)
    return replace(preview_of(plan, world, show), exports=exports)
