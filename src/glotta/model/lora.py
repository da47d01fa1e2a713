"""LoRA, as a peft adapter."""

import warnings
from collections.abc import Collection

from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.errors import UserError, first_line
from glotta.model.quantization import import_bitsandbytes
from glotta.recipe import Lora, decided


def add_lora(model: PreTrainedModel, lora: Lora, token_rows: Collection[int], *, causal: bool) -> PeftModel:
    """`token_rows` are rows of the embedding and the head that train beside the adapter."""
    for key, names in (("targets", lora.targets), ("modules_to_save", lora.modules_to_save)):
        _require_modules(model, key, [] if names == "all-linear" else list(names))
    embedding, head = _embedding_and_head(model)
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    saved = [name for name in (embedding, head) if any(_is_named(name, part) for part in lora.modules_to_save)]
    # peft follows a tied head by itself, and leaves an untied one frozen unless it is named.
    with_rows = [embedding] * (not saved) if is_tied else [name for name in (embedding, head) if name not in saved]
    for name in [] if lora.targets == "all-linear" else (embedding, head):
        if any(_is_named(name, target) for target in lora.targets) and (is_tied or (token_rows and name in with_rows)):
            reason = "is tied, so an update to it could not be merged" if is_tied else "has new rows to train"
            raise UserError(f"lora.targets: {name} {reason}.", "Name it in lora.modules_to_save instead.")
    # peft keeps a pair tied only under the names that Llama gives it, unless both are named.
    pair = [name.rpartition(".")[2] for name in (embedding, head)] if is_tied and saved else []
    # Some routers are linear layers that return more than a tensor.
    routers = [name for name, module in model.named_modules() if _is_router(module) and lora.targets == "all-linear"]
    config = LoraConfig(
        task_type="CAUSAL_LM" if causal else None,
        r=lora.rank,
        lora_alpha=decided(lora.alpha),
        lora_dropout=lora.dropout,
        use_rslora=lora.rslora,
        target_modules=lora.targets,
        exclude_modules=routers or None,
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


def rows_that_train(model: PeftModel) -> set[int] | None:
    """The rows of the head that an adapter can change, or None for all."""
    config = model.peft_config[model.active_adapter]
    rows = config.trainable_token_indices or []
    if not rows and any(weight.requires_grad for weight in model.get_output_embeddings().parameters()):
        return None
    return {row for listed in rows.values() for row in listed} if isinstance(rows, dict) else set(rows)


def _require_modules(model: PreTrainedModel, key: str, names: list[str]) -> None:
    """peft passes over a misspelt name as long as another one matches."""
    modules = dict(model.named_modules())
    for wanted in names:
        if not any(_is_named(name, wanted) for name in modules):
            layers = (name for name, module in modules.items() if isinstance(module, nn.Linear | Conv1D | nn.Embedding))
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise UserError(f'lora.{key}: the model has no module "{wanted}".', f"Its layers are: {known}.")


def _is_router(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) and type(module).__name__.endswith("Router")


def _is_named(path: str, name: str) -> bool:
    return path == name or path.endswith(f".{name}")


def _embedding_and_head(model: PreTrainedModel) -> tuple[str, str]:
    names = {module: name for name, module in model.named_modules()}
    return names[model.get_input_embeddings()], names[model.get_output_embeddings()]
