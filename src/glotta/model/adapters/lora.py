"""LoRA through peft: adding a new adapter, and the settings for continuing a stored one."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from torch import Size
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.adapters.config import require_same_at_every_position
from glotta.model.adapters.dropout import dropout_beside_experts
from glotta.model.adapters.rows import is_named, table_paths
from glotta.model.adapters.targets import targets_for_peft
from glotta.model.quantization import import_bitsandbytes
from glotta.recipe import Lora, decided
from glotta.runs import ModelFiles
from glotta.storage import read_json
from glotta.vocabulary import per_layer_tables


def add_lora(
    model: PreTrainedModel, lora: Lora, token_rows: Collection[int], *, causal: bool, resumed: Mapping[str, Size]
) -> PeftModel:
    """Puts a new adapter on the model. `token_rows` are rows of the embedding and the head that train with it.

    `resumed` are the shapes of the weights in a checkpoint that is continued, whose targets are kept.
    """
    targets = targets_for_peft(model, lora, resumed)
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
    for name in per_layer_tables(model):
        is_whole = any(is_named(name, part) for part in [*lora.modules_to_save, *lora.targets])
        with_rows += [name] if not is_whole and (not resumed or any(name in each for each in resumed)) else []
    config = LoraConfig(
        task_type="CAUSAL_LM" if causal else None,
        r=lora.rank,
        lora_alpha=decided(lora.alpha),
        lora_dropout=lora.dropout,
        **targets,
        use_rslora=lora.rslora,
        modules_to_save=list(dict.fromkeys([*lora.modules_to_save, *pair])) or None,
        ensure_weight_tying=is_tied and bool(saved),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        trainable_token_indices={name: sorted(token_rows) for name in with_rows if token_rows} or None,
    )
    import_bitsandbytes()
    try:
        # peft's warnings are advice on the settings chosen above.
        with warnings.catch_warnings(action="ignore", category=UserWarning), dropout_beside_experts(config, model):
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
