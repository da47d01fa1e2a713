"""The model of a recipe without memory behind its weights. It shows the sizes, and mistakes before anything loads."""

from dataclasses import replace

import torch
from peft import PeftConfig, get_peft_model

from glotta.errors import UserError
from glotta.model.assembly import convert
from glotta.model.freezing import freeze
from glotta.model.loading import Model
from glotta.model.lora import add_lora
from glotta.model.origin import Origin
from glotta.recipe import Recipe
from glotta.tokenizer.loading import quiet_transformers
from glotta.tokenizer.prepare import RunTokenizer


def skeleton(recipe: Recipe, origin: Origin, tokenizer: RunTokenizer, dtype: torch.dtype) -> Model:
    if getattr(origin.config, "quantization_config", None) and not recipe.lora:
        raise UserError(f"{recipe.model.base} is stored quantized, and such weights cannot train.\nAdd lora.")
    with torch.device("meta"), quiet_transformers():
        model = origin.build()
        if recipe.train.activation_checkpointing is True and not model.supports_gradient_checkpointing:
            raise UserError(f"{origin.config.model_type} has no activation checkpointing.\nRemove the key.")
        if tokenizer.encoder.size > len(model.get_input_embeddings().weight):
            model.resize_token_embeddings(tokenizer.encoder.size, mean_resizing=False)
        if recipe.lora and origin.adapter:
            stored = PeftConfig.from_pretrained(origin.adapter.name)
            model = get_peft_model(model, replace(stored, inference_mode=False, base_model_name_or_path=None))
        elif recipe.lora:
            model = add_lora(model, recipe.lora, origin.new_ids, causal=origin.task == "causal")
    freeze(model, recipe.model.freeze)
    convert(model, list(model.modules()), dtype, torch.device("meta"))
    _require_trained_rows(model, recipe, origin, tokenizer)
    return model


def _require_trained_rows(model: Model, recipe: Recipe, origin: Origin, tokenizer: RunTokenizer) -> None:
    embedding_trains, head_trains = (
        any(weight.requires_grad for weight in module.parameters())
        for module in (model.get_input_embeddings(), model.get_output_embeddings())
    )
    if recipe.model.freeze and not head_trains and tokenizer.stop_ids[0] in origin.new_ids:
        token = tokenizer.tokenizer.convert_ids_to_tokens(tokenizer.stop_ids[0])
        raise UserError(
            f"model.freeze covers the output head, and the base has never written {token}, so it could not learn to "
            "stop.\nLeave the head, and an embedding that is tied to it, out of model.freeze."
        )
    if recipe.train.embedding_learning_rate and not (embedding_trains or head_trains):
        raise UserError("train.embedding_learning_rate has no use: no embedding trains.\nRemove the key.")
