"""The source as one plain model in fp32: no adapter, no quantized layers, and every stop token listed."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError
from glotta.exporting.comparison import PROBE_TEXT, PROBE_TOKENS, logits_of, require_same_logits
from glotta.exporting.dequantizing import round_as_trained
from glotta.exporting.source import Source
from glotta.extras import require_extra
from glotta.model.config import context_length
from glotta.model.loading import Model, load_adapter, load_model
from glotta.parallel.hardware import DTYPES, use_every_core


@dataclass(frozen=True)
class Standalone:
    model: PreTrainedModel
    stop_ids: list[int]  # the tokenizer's EOS first
    probe_ids: list[int]
    probe_logits: Tensor  # from before the merge


def load_standalone(source: Source) -> Standalone:
    use_every_core()
    files, base = source.files, _load_base(source)
    trained: Model = load_adapter(base, files, source.trust) if files.base else base
    ids = _probe_ids(source)
    logits = logits_of(trained, ids)
    if not logits.isfinite().all():
        raise UserError(f"{files.name} gives logits that are not finite, so its weights are broken.\nTrain it again.")
    model = _merged(trained, source) if files.base else base
    if files.base:
        require_same_logits(logits_of(model, ids), logits, "fp32", "The merged model")
    return Standalone(model, _stop_ids(model, source), ids, logits)


def require_plain_weights(source: Source) -> None:
    if getattr(source.config, "quantization_config", None):
        raise UserError(
            f"{source.files.full_model.name} is stored quantized, and this needs ordinary weights.\n"
            "Use the model that it was made from: for an adapter, as base_model_name_or_path in adapter_config.json."
        )


def _load_base(source: Source) -> PreTrainedModel:
    require_plain_weights(source)
    recipe = source.recipe
    kind = recipe.model.quantize if recipe and source.files.base else None
    if kind:
        require_extra("quant", f"Merging an adapter that was trained on {kind} weights")
    cpu, size = torch.device("cpu"), source.encoder.size
    base = load_model(source.files, source.task, vocabulary=size, dtype=torch.float32, device=cpu, trust=source.trust)
    if recipe and kind:
        log.info("The adapter was trained on %s weights, so it is merged into those, dequantized.", kind)
        round_as_trained(base, kind, DTYPES[recipe.train.precision])
    return base


def _merged(adapted: Model, source: Source) -> PreTrainedModel:
    if adapted.active_peft_config.is_prompt_learning:
        raise UserError(f"{source.files.name} is a learned prompt, which no weights can hold.\nUse it through peft.")
    was_tied = getattr(adapted.config, "tie_word_embeddings", False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # on tied weights; the result is checked
        model = adapted.merge_and_unload()
    log.info("Merged the adapter into %s.", source.files.full_model.name)
    if was_tied and not model.config.tie_word_embeddings:
        log.info("The adapter has a head apart from the embedding, so the two are no longer tied.")
    return model


def _probe_ids(source: Source) -> list[int]:
    """The newest special tokens come first, since their rows are the likeliest to be lost."""
    ids = sorted(source.encoder.added)[-8:] + source.encoder.encode_text(PROBE_TEXT)
    positions = context_length(source.config) or 2 * PROBE_TOKENS
    return ids[: min(PROBE_TOKENS, positions // 2)]  # some models reserve positions


def _stop_ids(model: PreTrainedModel, source: Source) -> list[int]:
    if source.task == "masked":
        return []
    listed = model.generation_config.eos_token_id
    end_of_turn = source.tokenizer.get_added_vocab().get(source.chat.end_of_turn) if source.chat else None
    ids = [source.tokenizer.eos_token_id, end_of_turn, *(listed if isinstance(listed, list) else [listed])]
    return [id_ for id_ in dict.fromkeys(ids) if id_ is not None and 0 <= id_ < source.encoder.size]
