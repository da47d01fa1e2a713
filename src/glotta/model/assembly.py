"""The model that a recipe trains: its weights, its adapter, and which parts learn."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from peft import PeftModel, load_peft_weights, set_peft_model_state_dict
from torch import nn
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError
from glotta.model.config import is_stored_quantized
from glotta.model.freezing import freeze
from glotta.model.layers import NotInitializable, initialize, layers_of, outside_layers
from glotta.model.loading import Model, Trust, load_adapter, load_model, stored_type, unwrapped
from glotta.model.lora import add_lora, rows_that_train
from glotta.model.origin import Origin
from glotta.model.quantization import quantizable, quantize
from glotta.model.scratch import Blueprint
from glotta.recipe import Lora, Recipe
from glotta.runs import ModelFiles
from glotta.tokenizer import RunTokenizer
from glotta.vocabulary import carry_embeddings, never_trained, train_rows_apart

_TOKENS_LISTED = 12


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype  # of frozen weights
    on_layer_ready: Callable[[nn.Module], None]
    is_sharded: bool


def assemble(recipe: Recipe, origin: Origin, tokenizer: RunTokenizer, placement: Placement) -> Model:
    """Weights take up memory one layer at a time: until then they are memory maps, or do not exist."""
    torch.manual_seed(recipe.seed)
    if isinstance(origin.source, Blueprint):
        model = _from_scratch(recipe, origin, placement)
    else:
        model = _settled(_from_base(origin.source, recipe, origin, tokenizer, placement), recipe, placement)
    if recipe.train.activation_checkpointing is True:
        enable_checkpointing(model)
    return model.train()


def load_quantized(
    files: ModelFiles,
    kind: str,
    *,
    vocabulary: int,
    rounded_to: torch.dtype,
    dtype: torch.dtype,
    device: torch.device,
    trust: Trust,
) -> Model:
    """A causal model and its adapter for inference, quantized from memory maps a layer at a time, as `assemble` does.

    `rounded_to` is the type that training held the weights in when it quantized them, and `dtype` that of the others.
    """
    cpu, stored = torch.device("cpu"), stored_type(files, trust)
    model: Model = load_model(files, "causal", vocabulary=vocabulary, dtype=stored, device=cpu, trust=trust)
    model = load_adapter(model, files, trust) if files.base else model
    for name, weight in model.named_parameters():  # what has trained is neither rounded nor quantized
        weight.requires_grad_(isinstance(model, PeftModel) and model.active_adapter in name.split("."))
    for layer in layers_of(model):
        convert(model, list(quantizable(layer).values()), rounded_to, cpu)
        convert(model, list(layer.modules()), dtype, device)
        quantize(layer, kind, dtype, device)
    convert(model, outside_layers(model), dtype, device)
    if isinstance(model, PeftModel):  # its copies of whole modules were read into the base's narrower type
        set_peft_model_state_dict(model, load_peft_weights(str(files.folder), device="cpu"))
    return model.requires_grad_(False)


def _from_scratch(recipe: Recipe, origin: Origin, placement: Placement) -> Model:
    with torch.device("meta"):
        model = origin.build()
    try:
        return _settled(model, recipe, placement, lambda modules, part: initialize(model, modules, recipe.seed, part))
    except NotInitializable:
        if placement.is_sharded:
            raise UserError(
                f"A {origin.config.model_type} cannot be initialized a layer at a time, as sharding needs.",
                "Set train.strategy=ddp.",
            ) from None
        torch.manual_seed(recipe.seed)
        return _settled(origin.build(), recipe, placement)


def _from_base(files: ModelFiles, recipe: Recipe, origin: Origin, tokenizer: RunTokenizer, where: Placement) -> Model:
    is_quantized = is_stored_quantized(origin.config)
    if is_quantized and recipe.model.quantize:
        log.info("%s is stored quantized, and stays as it is whatever model.quantize says.", files.name)
    # An adapter's fp32 copies of whole modules, and a merge, would be rounded in a narrower base.
    needs_fp32 = origin.adapter and (not recipe.lora or recipe.lora.modules_to_save)
    respelling = None if origin.adapter and recipe.lora else origin.respelling  # that adapter's rows are settled
    model = load_model(
        files,
        origin.task,
        vocabulary=respelling.old_size if respelling else tokenizer.encoder.size,
        dtype=where.dtype if is_quantized else torch.float32 if needs_fp32 else stored_type(files, origin.trust),
        device=where.device if is_quantized else torch.device("cpu"),
        trust=origin.trust,
    )
    if origin.adapter and not recipe.lora:
        model = load_adapter(model, origin.adapter, origin.trust).merge_and_unload().requires_grad_()
    if respelling and (respelling.pieces or respelling.replaces):
        carry_embeddings(model, respelling, tokenizer.tokenizer)
        log.info(
            "The embeddings are carried over to model.tokenizer: of its tokens, %s keep their rows, and %s start from "
            "the old tokens that spell them.",
            f"{respelling.size - len(respelling.new_ids):,}",
            f"{len(respelling.new_ids):,}",
        )
    if recipe.lora:
        return _with_adapter(model, recipe.lora, origin, tokenizer)
    if recipe.trains_rows_apart:
        rows, alone = origin.new_ids | never_trained(model, tokenizer.markup_ids), bool(recipe.model.train_only)
        manner = "alone" if alone else "at their own rate"
        log.info("The rows of these tokens train %s: %s", manner, _spelled(rows, tokenizer))
        train_rows_apart(model, rows, alone=alone)
    return model


def enable_checkpointing(model: Model) -> None:
    base = unwrapped(model)  # transformers renamed the method within the releases that are supported
    getattr(base, "activation_checkpointing_enable", base.gradient_checkpointing_enable)({"use_reentrant": False})


def _settled(
    model: Model, recipe: Recipe, placement: Placement, fill: Callable[[list[nn.Module], int], None] | None = None
) -> Model:
    """`fill` gives some modules their weights, if they have none yet."""
    freeze(model, recipe.model.freeze)
    parts = [(layer, list(layer.modules())) for layer in layers_of(model)] + [(None, outside_layers(model))]
    for number, (layer, modules) in enumerate(parts):
        if fill:
            fill(modules, number)
        convert(model, modules, placement.dtype, placement.device)
        if layer is not None:
            if recipe.model.quantize:
                quantize(layer, recipe.model.quantize, placement.dtype, placement.device)
            placement.on_layer_ready(layer)
        modules.clear()  # or the unquantized modules would live on
    return model


def _with_adapter(base: PreTrainedModel, lora: Lora, origin: Origin, tokenizer: RunTokenizer) -> PeftModel:
    rows = origin.changed_ids | never_trained(base, tokenizer.markup_ids)
    if origin.adapter is None:
        if rows:
            listed = _spelled(rows, tokenizer)
            log.info("The base has not learned these tokens, so their rows train beside the adapter: %s", listed)
        return add_lora(base, lora, rows, causal=origin.task == "causal")
    model = load_adapter(base, origin.adapter, origin.trust, lora)
    if (covered := rows_that_train(model)) is not None and rows - covered:
        missing = _spelled(rows - covered, tokenizer)
        log.warning("The adapter has no rows for %s, so it may not learn to write them.", missing)
    return model


def _spelled(ids: Collection[int], tokenizer: RunTokenizer) -> str:
    first = [tokenizer.tokenizer.decode(id_).strip() for id_ in sorted(ids)[:_TOKENS_LISTED]]
    return " ".join(first) + (f" and {len(ids) - len(first):,} more" if len(ids) > len(first) else "")


def convert(model: Model, modules: list[nn.Module], frozen_type: torch.dtype, device: torch.device) -> None:
    """Trained weights are fp32, in which small updates are not rounded away."""
    # A layer norm in half precision cannot take fp32 input, and some models name parts that need fp32 to be stable.
    delicate = getattr(unwrapped(model), "_keep_in_fp32_modules_strict", None) or ()
    paths = {module: path for path, module in model.named_modules()}
    for module in modules:
        for name, weight in module.named_parameters(paths[module], recurse=False):
            is_exact = (
                weight.requires_grad or isinstance(module, nn.LayerNorm) or any(part in name for part in delicate)
            )
            if weight.is_floating_point() and weight.element_size() > 1:
                weight.data = weight.data.to(device, torch.float32 if is_exact else frozen_type)
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device))
