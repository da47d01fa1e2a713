"""The trained model as a folder that transformers or peft opens without glotta."""

import copy
from pathlib import Path

import torch
from peft import PeftModel
from torch import Tensor
from transformers import GenerationConfig, PreTrainedTokenizerBase

from glotta.console import log
from glotta.model.loading import Model, unwrapped
from glotta.model.origin import Origin
from glotta.tokenizer import NEVER_CHATTED, RunTokenizer, mark_new, mark_replacing, quiet_transformers
from glotta.vocabulary import with_rows_in_place


def tensors_to_save(model: Model) -> dict[str, Tensor]:
    """The model's own tensors, under all their names. They may be shards."""
    if isinstance(model, PeftModel):
        weights = model.named_parameters(remove_duplicate=False)
        return {name: weight for name, weight in weights if model.active_adapter in name.split(".")}
    return model.state_dict(keep_vars=True)


def save_model(
    model: Model,
    weights: dict[str, Tensor],
    origin: Origin,
    tokenizer: RunTokenizer,
    template: str | None,
    folder: Path,
) -> None:
    """`weights` are `tensors_to_save`, whole and in fp32."""
    base, saved_tokenizer = unwrapped(model), copy.deepcopy(tokenizer.tokenizer)
    chat, saved_tokenizer.chat_template = tokenizer.chat, template
    if chat and chat.end_of_turn and "eos_token" not in chat.template:
        # Many programs stop at the tokenizer's EOS and read no generation config.
        saved_tokenizer.eos_token = chat.end_of_turn

    if chat:
        saved_tokenizer.init_kwargs.pop(NEVER_CHATTED, None)
    _mark_vocabulary(saved_tokenizer, model, origin)

    with quiet_transformers():
        saved_tokenizer.save_pretrained(folder)
        if base.can_generate():
            _set_stop_tokens(base, tokenizer)
        if isinstance(model, PeftModel):
            # Trained rows are part of the adapter, so the embeddings need not be.
            model.save_pretrained(str(folder), save_embedding_layers=False, state_dict=weights)
            (folder / "README.md").unlink(missing_ok=True)  # a form with nothing filled in
            if base.can_generate():
                base.generation_config.save_pretrained(folder)
        else:
            model.save_pretrained(folder, state_dict=with_rows_in_place(model, weights), max_shard_size="5GB")
            model.config.dtype = torch.float32  # it has just been set to that of the first weight, which may be frozen
            model.config.save_pretrained(folder)


def _mark_vocabulary(tokenizer: PreTrainedTokenizerBase, model: Model, origin: Origin) -> None:
    """Tokens count as new until they have been trained together with all the others."""
    embedding, is_adapter = model.get_input_embeddings(), isinstance(model, PeftModel)
    trains_whole = not is_adapter and all(weight.requires_grad for weight in embedding.parameters())
    mark_new(tokenizer, () if trains_whole else origin.new_ids - tokenizer.added_tokens_decoder.keys())
    if not (is_adapter and origin.adapter):  # or else it is as that adapter left it
        mark_replacing(tokenizer, is_adapter and origin.replaces_vocabulary)


def _set_stop_tokens(model: Model, tokenizer: RunTokenizer) -> None:
    generation = model.generation_config
    inherited = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
    stops = list(dict.fromkeys(tokenizer.stop_ids + [id_ for id_ in inherited if id_ in tokenizer.encoder.added]))
    generation.eos_token_id = stops if len(stops) > 1 else stops[0]
    generation.pad_token_id = tokenizer.tokenizer.pad_token_id
    generation._from_model_config = False  # or transformers rebuilds it from config.json
    if not generation.do_sample:  # transformers refuses to save sampling settings that are switched off
        for setting in ("temperature", "top_p", "top_k", "min_p", "typical_p"):
            setattr(generation, setting, None)
    try:
        generation.validate(strict=True)
    except ValueError:
        log.warning("transformers refuses to save the base's generation settings, so only its token ids are kept.")
        ids = {key: getattr(generation, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
        model.generation_config = GenerationConfig(**ids)
