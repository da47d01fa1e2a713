"""Rows of the embedding and the output head: new ones, and ones that were never trained."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from glotta.console import counted, log, warn_once
from glotta.tokenizer import Respelling, quiet_transformers

# A row that was never a target has had the same updates as every other such row, or none at all. In SmolLM2 the chat
# tokens' nearest rows have a cosine of 0.9998 before chat tuning, and 0.993 after it.
_TWIN_COSINE = 0.999
_NEGLIGIBLE_NORM = 0.01  # of the median row's
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


class _Blend(NamedTuple):
    """The weights of a token's first piece, of its last, and of the mean of all its pieces, in its new row."""

    first: float
    last: float
    mean: float


_READ = _Blend(0, 0.5, 0.5)  # input embedding: the text continues from a token as from its last piece
_WRITTEN = _Blend(0.5, 0, 0.5)  # output head: a token is predicted where its first piece would be
_BOTH = _Blend(0.3, 0, 0.7)  # tied embedding and head


@torch.no_grad()
def grow_embeddings(model: PreTrainedModel, vocabulary: int) -> None:
    """Grow the embedding and the head to `vocabulary` rows, if they have fewer."""
    old = len(model.get_input_embeddings().weight)
    if vocabulary <= old:
        return
    _resize(model, vocabulary)
    log.info("The embeddings grew by %s, for tokens that the base does not have.", counted(vocabulary - old, "row"))


def resize_embeddings(model: PreTrainedModel, size: int) -> None:
    """Give the embedding and the head exactly `size` rows, as an adapter's trainer did. That may drop spare ones."""
    if size < len(model.get_input_embeddings().weight):
        _resize(model, size)
        log.info("The embeddings are cut to the %s that the adapter was trained with.", counted(size, "row"))
    grow_embeddings(model, size)


@torch.no_grad()
def carry_embeddings(model: PreTrainedModel, respelling: Respelling, tokenizer: PreTrainedTokenizerBase) -> None:
    """Give the model rows for `tokenizer`, each blended from those of the old tokens that spell the same text."""
    ids, pieces = list(respelling.pieces), list(respelling.pieces.values())
    tables = _tables(model)
    carried = [_blended(rows, pieces, blend) for rows, blend in tables.items()]
    old = len(model.get_input_embeddings().weight)
    _resize(model, respelling.size if respelling.replaces else max(old, respelling.size))
    for rows, new in zip(_tables(model), carried, strict=True):
        rows[ids] = new.to(rows.dtype)
    if respelling.replaces:
        adopt_vocabulary(model, tokenizer, respelling.size)


def adopt_vocabulary(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, size: int) -> None:
    """Switch the model to a wholly different tokenizer: its size and special ids, but not its rows' values."""
    _resize(model, size)
    adopt_special_ids(model.config.get_text_config(), tokenizer)
    for table in (model.get_input_embeddings(), *per_layer_tables(model).values()):
        if table.padding_idx is not None:
            table.padding_idx = None if tokenizer.pad_token_id == tokenizer.eos_token_id else tokenizer.pad_token_id
    if placeholders := placeholders_of(model.config):  # their ids are now those of ordinary tokens
        model.config.update(dict.fromkeys(placeholders, size))
        warn_once("The new vocabulary has no placeholders for pictures or sound, so the model takes only text.")
    if model.can_generate():
        settings = {key: value for key, value in model.generation_config.to_diff_dict().items() if not _names_ids(key)}
        model.generation_config = GenerationConfig(**settings)
        adopt_special_ids(model.generation_config, tokenizer)


def adopt_special_ids(config: PreTrainedConfig | GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> None:
    """Copy the tokenizer's BOS, EOS and padding ids into `config`."""
    for key in _SPECIAL_IDS:
        setattr(config, key, getattr(tokenizer, key))


def per_layer_tables(model: PreTrainedModel) -> dict[str, Any]:
    """The further embeddings from which each layer reads a token, as Gemma 4's do, by name."""
    try:
        table = model.get_per_layer_input_embeddings()
    except AttributeError:  # the class has no such table, or this model does without it
        return {}
    return {name: module for name, module in model.named_modules() if module is table}


def placeholders_of(config: PreTrainedConfig) -> dict[str, int]:
    """The ids that stand for a picture or a sound in a multimodal wrapper's input, by the field that holds each."""
    fields = config.to_dict() if config.get_text_config() is not config else {}
    named = (key for key in fields if key.endswith(("_token_id", "_token_index")) and key not in _SPECIAL_IDS)
    return {key: fields[key] for key in named if isinstance(fields[key], int)}


@torch.no_grad()
def never_trained(model: PreTrainedModel, ids: Iterable[int]) -> set[int]:
    """Those of `ids` that pretraining never saw: the head row has a near twin, or the embedding is near zero."""
    inputs, outputs = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    input_norms, output_norms = (rows.norm(dim=1, dtype=torch.float32) for rows in (inputs, outputs))
    found = set()
    for id_ in ids:
        products = torch.cat([rows.float() @ outputs[id_].float() for rows in outputs.split(8192)])
        cosines = (products / (output_norms * output_norms[id_])).nan_to_num()
        cosines[id_] = 0
        if cosines.max() > _TWIN_COSINE or input_norms[id_] < _NEGLIGIBLE_NORM * input_norms.median():
            found.add(id_)
    return found


def _tables(model: PreTrainedModel) -> dict[Tensor, _Blend | None]:
    """Each distinct tensor that has a row for each token, with the blend for its new rows."""
    inputs, head = model.get_input_embeddings().weight, model.get_output_embeddings()
    tables: dict[Tensor, _Blend | None] = (
        {inputs: _BOTH} if head.weight is inputs else {inputs: _READ, head.weight: _WRITTEN}
    )
    tables |= {table.weight: _READ for table in per_layer_tables(model).values()}
    return tables if getattr(head, "bias", None) is None else tables | {head.bias: None}


def _blended(rows: Tensor, pieces: list[list[int]], blend: _Blend | None) -> Tensor:
    """A row for each list of `pieces`. With no pieces, or no blend for several, it is the mean of all rows."""
    result = rows.mean(0, keepdim=True, dtype=torch.float32).repeat_interleave(len(pieces), dim=0)
    for index, ids in enumerate(pieces):
        if len(ids) == 1:
            result[index] = rows[ids[0]]
        elif ids and blend:
            own = rows[ids].float()
            result[index] = blend.first * own[0] + blend.last * own[-1] + blend.mean * own.mean(0)
    return result


@torch.no_grad()
def _resize(model: PreTrainedModel, size: int) -> None:
    """Give every table `size` rows. New ones start at the mean, where they disturb the model's predictions least."""
    old = [(len(rows), rows.mean(0, dtype=torch.float32)) for rows in _tables(model)]
    with quiet_transformers(), torch.random.fork_rng([]):
        model.resize_token_embeddings(size, mean_resizing=False)
    for rows, (count, mean) in zip(_tables(model), old, strict=True):
        rows[count:] = mean


def _names_ids(setting: str) -> bool:
    """Whether a generation setting holds token ids."""
    return setting.endswith(("_id", "_ids", "suppress_tokens", "sequence_bias"))
