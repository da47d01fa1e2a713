"""LoRA, as a peft adapter."""

import warnings
from collections.abc import Collection

from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.errors import UserError, first_line
from glotta.recipe import Lora, decided


def add_lora(model: PreTrainedModel, lora: Lora, token_rows: Collection[int], *, causal: bool = True) -> PeftModel:
    """`token_rows` are rows of the embedding and the head that train beside the adapter."""
    require_targets(model, lora)
    config = LoraConfig(
        task_type="CAUSAL_LM" if causal else None,
        r=lora.rank,
        lora_alpha=decided(lora.alpha),
        lora_dropout=lora.dropout,
        target_modules=lora.targets,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        trainable_token_indices=_rows_by_module(model, sorted(token_rows)) if token_rows else None,
    )
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # advice on settings chosen above
            return get_peft_model(model, config)
    except ValueError as error:
        raise UserError(f"lora: {first_line(error)}\nChoose other lora.targets.") from None


def require_targets(model: PreTrainedModel, lora: Lora) -> None:
    """peft passes over a misspelt name as long as another one matches."""
    names = [name for name, _ in model.named_modules()]
    for target in [] if lora.targets == "all-linear" else lora.targets:
        if not any(name == target or name.endswith(f".{target}") for name in names):
            linear = (name for name, module in model.named_modules() if isinstance(module, nn.Linear | Conv1D))
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in linear))
            raise UserError(f'lora.targets: the model has no module "{target}".\nIts linear layers are: {known}.')


def _rows_by_module(model: PreTrainedModel, rows: list[int]) -> dict[str, list[int]]:
    """peft follows a tied head by itself, and leaves an untied one frozen unless it is named."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    modules = [embedding] if head.weight is embedding.weight else [embedding, head]
    return {name: rows for name, module in model.named_modules() if module in modules}
