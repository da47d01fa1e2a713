"""The model that a recipe trains: its weights, its adapter, and which parts learn."""

import copy

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, PreTrainedConfig

from glotta.console import log
from glotta.errors import UserError
from glotta.model.embeddings import never_trained
from glotta.model.loading import Model, Trust, load_model
from glotta.model.lora import add_lora
from glotta.recipe import Recipe
from glotta.runs.models import ModelFiles
from glotta.tokenizer.loading import quiet_transformers
from glotta.tokenizer.prepare import RunTokenizer


def assemble(
    recipe: Recipe, base: ModelFiles, tokenizer: RunTokenizer, dtype: torch.dtype, device: torch.device
) -> Model:
    """Trained weights are fp32, in which small updates are not rounded away. Frozen ones take `dtype`."""
    torch.manual_seed(recipe.seed)
    model = load_model(
        base,
        vocabulary=tokenizer.encoder.size,
        dtype=dtype if recipe.lora else torch.float32,
        device=device,
        trust=Trust.of(recipe.model),
        trainable=True,
    )
    if isinstance(model, PeftModel):
        raise UserError(f"model.base: {base.name} is an adapter.\nGive a full model.")
    if recipe.lora:
        rows = tokenizer.unfamiliar_ids | never_trained(model, tokenizer.markup_ids)
        if rows:
            tokens = " ".join(tokenizer.tokenizer.convert_ids_to_tokens(sorted(rows)))
            log.info("The base has not learned these tokens, so their rows train beside the adapter: %s", tokens)
        model = add_lora(model, recipe.lora, rows)
    for weight in model.parameters():
        weight.data = weight.data.float() if weight.requires_grad else weight.data
    return model.train()


def skeleton(recipe: Recipe, config: PreTrainedConfig) -> Model:
    """The same model without memory behind its weights. It shows the sizes, and any mistake in the recipe."""
    with torch.device("meta"), quiet_transformers():
        model = AutoModelForCausalLM.from_config(
            copy.deepcopy(config), trust_remote_code=recipe.model.trust_remote_code
        )
        return add_lora(model, recipe.lora, ()) if recipe.lora else model
