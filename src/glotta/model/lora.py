"""LoRA through peft: adding a new adapter, and the settings for continuing a stored one."""

import warnings
from collections.abc import Collection
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.adapters.config import require_same_at_every_position
from glotta.model.adapters.rows import is_named, table_paths
from glotta.model.quantization import import_bitsandbytes
from glotta.model.state_space import unadaptable
from glotta.recipe import Lora, decided
from glotta.runs import ModelFiles
from glotta.storage import read_json


def add_lora(
    model: PreTrainedModel, lora: Lora, token_rows: Collection[int], *, causal: bool, resumed: Collection[str] = ()
) -> PeftModel:
    """Puts a new adapter on the model. `token_rows` are rows of the embedding and the head that train with it.

    `resumed` are the names of the weights in a checkpoint that is continued, whose targets are kept.
    """
    for key, names in (("targets", lora.targets), ("modules_to_save", lora.modules_to_save)):
        _require_modules(model, key, [] if names == "all-linear" else list(names))
    embedding, head = table_paths(model)
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    saved = [name for name in (embedding, head) if any(is_named(name, part) for part in lora.modules_to_save)]
    # peft follows a tied head by itself, and leaves an untied one frozen unless it is named.
    untied_rows = [name for name in (embedding, head) if name not in saved]
    with_rows = ([] if saved else [embedding]) if is_tied else untied_rows
    for name in [] if lora.targets == "all-linear" else (embedding, head):
        if any(is_named(name, target) for target in lora.targets) and (is_tied or (token_rows and name in with_rows)):
            reason = "is tied, so an update to it could not be merged" if is_tied else "has new rows to train"
            raise UserError(f"lora.targets: {name} {reason}.", "Name it in lora.modules_to_save instead.")
    # peft keeps a pair tied only under the names that Llama gives it, unless both are named.
    pair = [name.rpartition(".")[2] for name in (embedding, head)] if is_tied and saved else []
    # Some routers are linear layers that return more than a tensor.
    routers = [name for name, module in model.named_modules() if _is_router(module)]
    unused = [path for path in unadaptable(model) if not any(f".{path}.lora_" in name for name in resumed)]
    excluded = routers + unused if lora.targets == "all-linear" else []
    config = LoraConfig(
        task_type="CAUSAL_LM" if causal else None,
        r=lora.rank,
        lora_alpha=decided(lora.alpha),
        lora_dropout=lora.dropout,
        use_rslora=lora.rslora,
        target_modules=lora.targets,
        exclude_modules=excluded or None,
        modules_to_save=list(dict.fromkeys([*lora.modules_to_save, *pair])) or None,
        ensure_weight_tying=is_tied and bool(saved),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        trainable_token_indices={name: sorted(token_rows) for name in with_rows if token_rows} or None,
    )
    import_bitsandbytes()
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # advice on settings chosen above
            return get_peft_model(model, config)
    except (ValueError, TypeError) as error:
        raise UserError(f"lora: {first_line(error)}", "Choose other targets or modules_to_save.") from None


def continued_lora(adapter: ModelFiles, lora: Lora) -> Lora:
    """The LoRA settings for continuing a stored adapter. `lora` may omit or repeat its shape, but not change it."""
    stored = read_json(adapter.folder / "adapter_config.json")
    if stored.get("peft_type") != "LORA":
        raise UserError(f"{adapter.name} is a {stored.get('peft_type')} adapter, not LoRA.", "Remove lora to merge it.")
    require_same_at_every_position(adapter, "train")
    settled = {
        "rank": stored["r"],
        "alpha": stored["lora_alpha"],
        "rslora": stored.get("use_rslora", False),
        "targets": _module_names(stored.get("target_modules") or stored.get("target_parameters") or "all-linear"),
        "modules_to_save": _module_names((stored.get("modules_to_save") or []) + (stored.get("modules_to_tie") or [])),
    }
    for key in sorted(lora.model_fields_set & settled.keys()):
        if _contradicts(getattr(lora, key), settled[key], subset=key == "modules_to_save"):
            raise UserError(
                f"lora.{key} is {getattr(lora, key)}, and the adapter {adapter.name} has {settled[key]}.",
                "Remove the key to go on with the adapter as it is.",
            )
    dropout = lora.dropout if "dropout" in lora.model_fields_set else stored.get("lora_dropout", 0.0)
    log.info("Going on with the adapter %s: rank %d, on %s.", adapter.name, stored["r"], ", ".join(settled["targets"]))
    return Lora(**settled, dropout=dropout)


def _module_names(paths: list[str] | str) -> list[str]:
    return [paths] if isinstance(paths, str) else sorted({path.rpartition(".")[2] for path in paths})


def _contradicts(asked: Any, settled: Any, *, subset: bool) -> bool:
    if isinstance(asked, list) and asked != settled:  # which may be a regular expression
        names = set(_module_names(asked))
        return not names <= set(settled) if subset else names != set(settled)
    return asked not in (settled, "auto", "all-linear")


def _require_modules(model: PreTrainedModel, key: str, names: list[str]) -> None:
    """Refuses a name that matches no module. peft passes over it as long as another one matches."""
    modules = dict(model.named_modules())
    for wanted in names:
        if not any(is_named(name, wanted) for name in modules):
            layers = (name for name, module in modules.items() if isinstance(module, nn.Linear | Conv1D | nn.Embedding))
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise UserError(f'lora.{key}: the model has no module "{wanted}".', f"Its layers are: {known}.")


def _is_router(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) and type(module).__name__.endswith("Router")
