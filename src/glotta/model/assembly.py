"""The model that a recipe trains: its weights, its adapter, and which parts learn."""

import copy

import torch
from peft import PeftModel
from torch import nn
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.config import auto_class
from glotta.model.embeddings import never_trained
from glotta.model.freezing import freeze
from glotta.model.loading import Model, load_model, unwrapped
from glotta.model.lora import add_lora
from glotta.model.origin import Origin
from glotta.model.scratch import Blueprint
from glotta.recipe import Recipe
from glotta.tokenizer.loading import quiet_transformers
from glotta.tokenizer.prepare import RunTokenizer


def assemble(recipe: Recipe, origin: Origin, tokenizer: RunTokenizer, dtype: torch.dtype, device: torch.device) -> Model:
    torch.manual_seed(recipe.seed)
    if isinstance(origin.source, Blueprint):
        model = _from_config(origin).to(device)
    else:
        model = load_model(
            origin.source,
            origin.task,
            vocabulary=tokenizer.encoder.size,
            dtype=dtype if recipe.lora else torch.float32,
            device=device,
            trust=origin.trust,
            trainable=True,
        )
    if isinstance(model, PeftModel):
        raise UserError(f"model.base: {recipe.model.base} is an adapter.\nGive a full model.")
    rows = tokenizer.unfamiliar_ids | never_trained(model, tokenizer.markup_ids) if recipe.lora else frozenset()
    if rows:
        tokens = " ".join(tokenizer.tokenizer.convert_ids_to_tokens(sorted(rows)))
        log.info("The base has not learned these tokens, so their rows train beside the adapter: %s", tokens)
    model = _prepared(model, recipe, origin, rows, dtype)
    if recipe.train.activation_checkpointing is True:
        unwrapped(model).gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def skeleton(recipe: Recipe, origin: Origin, dtype: torch.dtype) -> Model:
    """The same model without memory behind its weights. It shows the sizes, and any mistake in the recipe."""
    with torch.device("meta"):
        model = _from_config(origin)
        if recipe.train.activation_checkpointing is True and not model.supports_gradient_checkpointing:
            raise UserError(f"{origin.config.model_type} has no activation checkpointing.\nRemove the key.")
        return _prepared(model, recipe, origin, frozenset(), dtype)


def _from_config(origin: Origin) -> PreTrainedModel:
    try:
        with quiet_transformers():
            return auto_class(origin.task).from_config(
                copy.deepcopy(origin.config), dtype=torch.float32, trust_remote_code=origin.trust.remote_code
            )
    except (ValueError, TypeError, AssertionError) as error:
        raise UserError(f"No {origin.config.model_type} can be built from this config: {first_line(error)}") from None


def _prepared(model: Model, recipe: Recipe, origin: Origin, rows: frozenset[int], dtype: torch.dtype) -> Model:
    if recipe.lora:
        model = add_lora(model, recipe.lora, rows, causal=origin.task == "causal")
    freeze(model, recipe.model.freeze)
    _set_types(model, dtype)
    return model


def _set_types(model: Model, frozen_type: torch.dtype) -> None:
    """Trained weights are fp32, in which small updates are not rounded away."""
    # A layer norm in half precision cannot take fp32 input, and some models name parts that need fp32 to be stable.
    delicate = getattr(unwrapped(model), "_keep_in_fp32_modules_strict", None) or ()
    for path, module in model.named_modules():
        for name, weight in module.named_parameters(path, recurse=False):
            is_exact = weight.requires_grad or isinstance(module, nn.LayerNorm) or any(part in name for part in delicate)
            if weight.is_floating_point():
                weight.data = weight.data.to(torch.float32 if is_exact else frozen_type)
