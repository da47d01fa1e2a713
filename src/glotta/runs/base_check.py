"""Checks that an adapter's base is still the one that it was trained on."""

import logging
from contextlib import suppress
from dataclasses import replace

from glotta.console import say_once
from glotta.errors import UserError
from glotta.runs.identity import Identity
from glotta.runs.models import ModelFiles, locate_model


def require_unchanged_base(adapter: ModelFiles, *, allow_pickle: bool, allow_changed: bool) -> None:
    """Refuses a base that differs from the recorded one. With `allow_changed`, that is only a warning."""
    if (problem := _change(adapter, allow_pickle)) is None:
        return
    if not allow_changed:
        raise UserError(
            problem,
            "Restore that base, or name it as base_model_name_or_path and revision in the adapter's "
            "adapter_config.json. To use this one anyway, pass --allow-changed-base (in a recipe, set "
            "model.allow_changed_base=true).",
        )
    say_once(f"{problem} It is used anyway, as asked.", logging.WARNING)


def _change(adapter: ModelFiles, allow_pickle: bool) -> str | None:
    """How the base has changed. None if it has not, or if nothing says what it was."""
    base = adapter.full_model
    changed = f"{base.name} has changed since {adapter.name} was trained on it: its weights or config.json differ."
    if (recorded := adapter.provenance) and recorded.base_fingerprint:
        return changed if base.fingerprint(allow_pickle=allow_pickle) != recorded.base_fingerprint else None
    if adapter.run and (identity := adapter.run.identity()):
        return changed if _differs_from_run(adapter, identity, allow_pickle) else None
    if adapter.lost_revision:
        return f"{adapter.name} was trained on revision {adapter.lost_revision} of {base.name}, which cannot be had."
    return None


def _differs_from_run(adapter: ModelFiles, identity: Identity, allow_pickle: bool) -> bool:
    """Compares with the fingerprint in run.json. If the run went on from an adapter, that covers its files too."""
    base, recipe, expected = adapter.full_model, identity.recipe, identity.fingerprints.get("model.base")
    if expected is None or base.fingerprint(allow_pickle=allow_pickle) == expected:
        return False
    # A run that goes on from an adapter records that adapter's targets by name.
    if recipe.model.base in (None, base.name) or not recipe.lora or recipe.lora.targets == "all-linear":
        return True
    with suppress(UserError):
        start = locate_model(str(recipe.model.base))
        return not start.base or replace(start, base=base).fingerprint(allow_pickle=allow_pickle) != expected
    cause = f"{recipe.model.base}, which its run began from, cannot be opened"
    say_once(f"The base of {adapter.name} is not checked for changes, since {cause}.", logging.WARNING)
    return False
