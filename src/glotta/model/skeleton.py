"""The model of a recipe without memory behind its weights. It shows the sizes, and mistakes before anything loads."""

from dataclasses import replace

import torch
from peft import PeftConfig, get_peft_model
from transformers import PreTrainedModel

from glotta.errors import UserError
from glotta.model.assembly import convert
from glotta.model.config import is_stored_quantized
from glotta.model.freezing import freeze
from glotta.model.loading import Model
from glotta.model.lora import add_lora
from glotta.model.origin import Origin
from glotta.model.quantization import import_bitsandbytes
from glotta.recipe import Lora, Recipe
from glotta.tokenizer import RunTokenizer, quiet_transformers
from glotta.vocabulary import train_rows_apart


def build_skeleton(recipe: Recipe, origin: Origin, tokenizer: RunTokenizer, dtype: torch.dtype) -> Model:
    if is_stored_quantized(origin.config) and not recipe.lora:
        raise UserError(f"{recipe.model.base} is stored quantized, and such weights cannot train.", "Add lora.")
    if recipe.lora:
        import_bitsandbytes()  # it makes tensors, which must not be on the meta device
    with torch.device("meta"), quiet_transformers():
        model = origin.build()
        if recipe.train.activation_checkpointing is True and not model.supports_gradient_checkpointing:
            raise UserError(f"{origin.config.model_type} has no activation checkpointing.", "Remove the key.")
        if tokenizer.encoder.size > len(model.get_input_embeddings().weight):
            model.resize_token_embeddings(tokenizer.encoder.size, mean_resizing=False)
        if recipe.lora and origin.replaces_vocabulary:
            _require_adaptable(model, recipe.lora, origin)
        if recipe.lora and origin.adapter:
            stored = PeftConfig.from_pretrained(origin.adapter.folder)
            model = get_peft_model(model, replace(stored, inference_mode=False, base_model_name_or_path=None))
        elif recipe.lora:
            model = add_lora(model, recipe.lora, origin.changed_ids, causal=origin.task == "causal")
        elif recipe.trains_rows_apart:
            train_rows_apart(model, _require_new_ids(recipe, origin), alone=bool(recipe.model.train_only))
    freeze(model, recipe.model.freeze)
    convert(model, list(model.modules()), dtype, torch.device("meta"))
    _require_trained_rows(model, recipe, origin, tokenizer)
    return model


def _require_new_ids(recipe: Recipe, origin: Origin) -> frozenset[int]:
    if not origin.new_ids:
        key = "model.train_only=new_tokens" if recipe.model.train_only else "train.new_token_learning_rate"
        raise UserError(
            f"{key} has nothing to train: no token is new to {recipe.model.base}.",
            "Give model.base a folder from `glotta tokenizer extend`, or set model.tokenizer.",
        )
    return origin.new_ids


def _require_adaptable(model: PreTrainedModel, lora: Lora, origin: Origin) -> None:
    """An adapter can hold other rows for the base's tables, but not another bias."""
    head = model.get_output_embeddings()
    name = next(name for name, module in model.named_modules() if module is head).rpartition(".")[2]
    if origin.adapter:
        raise UserError(
            f"{origin.adapter.name} was trained for another vocabulary than model.tokenizer's.",
            "Merge it with `glotta export --format hf`, and give the result as model.base.",
        )
    if getattr(head, "bias", None) is not None and name not in lora.modules_to_save:
        raise UserError(
            "model.tokenizer replaces the vocabulary, and an adapter has no place for the head's new bias.",
            f"Add {name} to lora.modules_to_save, or remove lora.",
        )


def _require_trained_rows(model: Model, recipe: Recipe, origin: Origin, tokenizer: RunTokenizer) -> None:
    embedding_trains, head_trains = (
        any(weight.requires_grad for weight in module.parameters())
        for module in (model.get_input_embeddings(), model.get_output_embeddings())
    )
    if recipe.model.freeze and not head_trains and tokenizer.stop_ids[0] in origin.new_ids:
        token = tokenizer.tokenizer.convert_ids_to_tokens(tokenizer.stop_ids[0])
        raise UserError(
            f"model.freeze covers the output head, and the base has never written {token}, so it could not learn to "
            "stop.",
            "Leave the head, and an embedding that is tied to it, out of model.freeze.",
        )
    if recipe.train.embedding_learning_rate and not (embedding_trains or head_trains):
        raise UserError("train.embedding_learning_rate has no use: no embedding trains.", "Remove the key.")
