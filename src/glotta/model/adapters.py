"""Going on from an adapter that was trained before."""

from typing import Any

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe import Recipe
from glotta.runs import ModelFiles
from glotta.storage import read_json


def with_settings_of(adapter: ModelFiles, recipe: Recipe) -> Recipe:
    """An adapter's shape is settled. The recipe may leave it out or repeat it, but not contradict it."""
    if recipe.lora is None:
        log.info("%s is merged into its base, and all weights train. Add `lora` to train it on instead.", adapter.name)
        return recipe
    stored = read_json(adapter.folder / "adapter_config.json")
    if stored.get("peft_type") != "LORA":
        raise UserError(f"{adapter.name} is a {stored.get('peft_type')} adapter, not LoRA.", "Remove lora to merge it.")
    settled = {
        "rank": stored["r"],
        "alpha": stored["lora_alpha"],
        "rslora": stored.get("use_rslora", False),
        "targets": _module_names(stored["target_modules"]),
        "modules_to_save": _module_names((stored.get("modules_to_save") or []) + (stored.get("modules_to_tie") or [])),
    }
    for key in sorted(recipe.lora.model_fields_set & settled.keys()):
        if _contradicts(getattr(recipe.lora, key), settled[key], subset=key == "modules_to_save"):
            raise UserError(
                f"lora.{key} is {getattr(recipe.lora, key)}, and the adapter {adapter.name} has {settled[key]}.",
                "Remove the key to go on with the adapter as it is.",
            )
    if "dropout" not in recipe.lora.model_fields_set:
        settled["dropout"] = stored.get("lora_dropout", 0.0)
    log.info("Going on with the adapter %s: rank %d, on %s.", adapter.name, stored["r"], ", ".join(settled["targets"]))
    return recipe.with_values({f"lora.{key}": value for key, value in settled.items()})


def _module_names(paths: list[str] | str) -> list[str]:
    return [paths] if isinstance(paths, str) else sorted({path.rpartition(".")[2] for path in paths})


def _contradicts(asked: Any, settled: Any, *, subset: bool) -> bool:
    if isinstance(asked, list):
        names = set(_module_names(asked))
        return not names <= set(settled) if subset else names != set(settled)
    return asked not in (settled, "auto", "all-linear")
