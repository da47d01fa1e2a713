"""Saves the trained model as a folder that transformers or peft opens without glotta."""

import copy
from pathlib import Path

import torch
from peft import PeftModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.internals import huggingface
from glotta.model.adapters.loading import stored_names
from glotta.model.config import load_config, new_model
from glotta.model.loading import Model, unwrapped
from glotta.model.spec import ModelSpec
from glotta.model.stored import StoredModel
from glotta.model.wrappers import is_wrapper
from glotta.portable import carry_companions, make_config_portable, report_unloaded
from glotta.storage import atomic
from glotta.tokenizer import (
    NEVER_CHATTED,
    RunTokenizer,
    find_stop_ids,
    mark_new,
    mark_replacing,
    quiet_transformers,
    save_tokenizer,
)
from glotta.vocabulary import with_rows_in_place


def tensors_to_save(model: Model) -> dict[str, Tensor]:
    """The adapter's tensors, or without one the whole model's, under all their names. They may be shards."""
    if isinstance(model, PeftModel):
        tensors = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
        return {
            name: tensor
            for name, tensor in tensors
            if model.active_adapter in name.split(".") or tensor.requires_grad or name in stored_names(model)
        }
    return model.state_dict(keep_vars=True)


def save_model(
    model: Model,
    weights: dict[str, Tensor],
    spec: ModelSpec,
    tokenizer: RunTokenizer,
    template: str | None,
    folder: Path,
) -> None:
    """Writes the model or its adapter, and the tokenizer. `weights` are `tensors_to_save`, whole and in fp32."""
    base, saved_tokenizer = unwrapped(model), copy.deepcopy(tokenizer.tokenizer)
    chat, saved_tokenizer.chat_template = tokenizer.chat, template
    if chat and chat.end_of_turn and "eos_token" not in chat.template:
        # Many programs stop at the tokenizer's EOS and read no generation config.
        saved_tokenizer.eos_token = chat.end_of_turn

    if chat:
        saved_tokenizer.init_kwargs.pop(NEVER_CHATTED, None)
    _mark_vocabulary(saved_tokenizer, model, spec)

    save_tokenizer(saved_tokenizer, folder)
    with quiet_transformers():
        if base.can_generate():
            stops = find_stop_ids(tokenizer.tokenizer, chat, base.generation_config, among=tokenizer.encoder.added)
            set_stop_tokens(base, stops, tokenizer.tokenizer.pad_token_id)
        if isinstance(model, PeftModel):
            _name_base(model, spec)
            # Trained rows are part of the adapter, so the embeddings need not be.
            model.save_pretrained(str(folder), save_embedding_layers=False, state_dict=weights)
            _add_weights_of_base(model, weights, folder / "adapter_model.safetensors")
            (folder / "README.md").unlink(missing_ok=True)  # a form with nothing filled in
            if base.can_generate():
                base.generation_config.save_pretrained(folder)
        else:
            model.save_pretrained(folder, state_dict=with_rows_in_place(model, weights), max_shard_size="5GB")
            make_config_portable(folder, model.config, torch.float32)
    try:
        if spec.base:
            complete_from_source(folder, base.config, spec.base)
    except (FileNotFoundError, PermissionError, SafetensorError, UserError) as error:  # no reason to lose the weights
        log.warning("The base can no longer be read, so the result may lack its other files: %s", first_line(error))


def complete_from_source(folder: Path, config: PreTrainedConfig, source: StoredModel) -> None:
    """Gives a saved model or adapter of `config` the other files of its source, and says what of that it lacks."""
    full, trust = source.files.full_model, source.trust
    published = load_config(full, trust_remote_code=trust.remote_code)
    carry_companions(source.files, folder, text_only=is_wrapper(published) and not is_wrapper(config))
    if not (folder / "config.json").exists():  # an adapter leaves its base as it is
        return
    if is_wrapper(published) and not is_wrapper(source.config):
        log.info("%s adapts the language model alone, so the result has no towers.", source.files.name)
    if is_wrapper(config) and not any(folder.glob("*processor_config.json")):
        log.warning("%s has no processor files, so the result takes text alone.", full.name)
    with torch.device("meta"):
        skeleton = new_model(published, source.task, trust_remote_code=trust.remote_code)
    report_unloaded(skeleton, full.name, full.weights(allow_pickle=trust.pickle))


def set_stop_tokens(model: PreTrainedModel, stop_ids: list[int], pad_id: int | None) -> None:
    """Puts these ids in the model's generation config, and leaves that in a state that transformers will save."""
    generation = model.generation_config
    if not generation.do_sample:  # transformers refuses to save sampling settings that are switched off
        for setting in ("temperature", "top_p", "top_k", "min_p", "typical_p"):
            setattr(generation, setting, None)
    generation.eos_token_id = stop_ids if len(stop_ids) > 1 else stop_ids[0]
    generation.pad_token_id = pad_id
    try:
        generation.validate(strict=True)
    except ValueError:
        log.warning("transformers refuses to save the model's generation settings, so only its token ids are kept.")
        ids = {key: getattr(generation, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
        generation = model.generation_config = GenerationConfig(**ids)
    huggingface.keep_as_saved(generation)


def _add_weights_of_base(model: PeftModel, weights: dict[str, Tensor], file: Path) -> None:
    """Adds the base's tensors that the adapter replaces, such as a resized embedding. peft loads them by name."""
    saved = load_file(file)
    of_base = {name: weight for name, weight in weights.items() if model.active_adapter not in name.split(".")}
    if absent := {name: weight.clone() for name, weight in of_base.items() if name not in saved}:
        with atomic.new_file(file) as draft:
            save_file(saved | absent, draft, {"format": "pt"})


def _name_base(model: PeftModel, spec: ModelSpec) -> None:
    """Names the base and its commit in the adapter's config, where peft itself looks for them."""
    if spec.base:
        config, base = model.active_peft_config, spec.base.files.full_model
        config.base_model_name_or_path, config.revision = base.name, base.commit


def _mark_vocabulary(tokenizer: PreTrainedTokenizerBase, model: Model, spec: ModelSpec) -> None:
    """Notes in the tokenizer which tokens are still new: those that have not yet trained with all the others."""
    embedding, is_adapter = model.get_input_embeddings(), isinstance(model, PeftModel)
    trains_whole = not is_adapter and all(weight.requires_grad for weight in embedding.parameters())
    mark_new(tokenizer, () if trains_whole else spec.vocabulary.new_ids - tokenizer.added_tokens_decoder.keys())
    if not (is_adapter and spec.adapter):  # or else it is as that adapter left it
        mark_replacing(tokenizer, is_adapter and spec.vocabulary.replaces)
