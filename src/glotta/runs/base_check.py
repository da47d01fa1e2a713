"""Checks that an adapter's base is still the one that it was trained on."""

from contextlib import suppress
from dataclasses import replace

from glotta.console import warn_once
from glotta.errors import UserError
from glotta.runs.models import ModelFiles, locate_model


def require_unchanged_base(adapter: ModelFiles, *, allow_pickle: bool, allow_changed: bool) -> None:
    """Refuses a base that differs from the recorded one. With `allow_changed`, that is only a warning."""
    base, recorded = adapter.full_model, adapter.provenance
    if not (recorded and recorded.base_fingerprint):
        if _differs_from_run(adapter, allow_pickle):
            cause = "what its run began from no longer has the same fingerprint"
            warn_once(f"{base.name} may have changed since {adapter.name} was trained on it: {cause}.")
        return
    if base.fingerprint(allow_pickle=allow_pickle) == recorded.base_fingerprint:
        return
    problem = f"{base.name} has changed since {adapter.name} was trained on it: its weights or config.json differ."
    if not allow_changed:
        raise UserError(
            problem,
            "Restore that base, or name it as base_model_name_or_path and revision in the adapter's "
            "adapter_config.json. To use this one anyway, pass --allow-changed-base to eval, generate, chat or export, "
            "or set model.allow_changed_base=true in a recipe.",
        )
    warn_once(f"{problem} It is used anyway, as asked.")


def _differs_from_run(adapter: ModelFiles, allow_pickle: bool) -> bool:
    """Compares with the fingerprint in run.json. If the run went on from an adapter, that covers its files too."""
    identity = adapter.run.identity() if adapter.run else None
    if not identity or not (expected := identity.fingerprints.get("model.base")):
        return False
    if adapter.full_model.fingerprint(allow_pickle=allow_pickle) == expected:
        return False
    with suppress(UserError):
        if (start := locate_model(str(identity.recipe.model.base))).base:
            return replace(start, base=adapter.base).fingerprint(allow_pickle=allow_pickle) != expected
    return True
