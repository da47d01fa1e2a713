"""Rows of the embedding and the output head: new ones, and ones that were never trained."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from glotta.console import counted, log
from glotta.tokenizer import Respelling, quiet_transformers

# A row that was never a target has had the same updates as every other such row, or none at all. In SmolLM2 the chat
# tokens' nearest rows have a cosine of 0.9998 before chat tuning, and 0.993 after it.
_TWIN_COSINE = 0.999
_NEGLIGIBLE_NORM = 0.01  # of the median row's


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
    """Grow the embedding and the head to `vocabulary` rows, if they have fewer.

    New rows start at the mean of the old ones, where they disturb the model's predictions least.
    """
    old = len(model.get_input_embeddings().weight)
    if vocabulary <= old:
        return
    _resize(model, vocabulary)
    for rows in _tables(model):
        rows[old:] = rows[:old].mean(0, dtype=torch.float32)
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
    means = [rows.mean(0, dtype=torch.float32) for rows in tables]
    _resize(model, respelling.size if respelling.replaces else max(old, respelling.size))
    for rows, mean, new in zip(_tables(model), means, carried, strict=True):
        rows[old:] = mean  # for gaps among the ids
        rows[ids] = new.to(rows.dtype)
    if respelling.replaces:
        adopt_vocabulary(model, tokenizer, respelling.size)


def adopt_vocabulary(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, size: int) -> None:
    """Switch the model to a wholly different tokenizer: its size and special ids, but not its rows' values."""
    _resize(model, size)
    adopt_special_ids(model.config.get_text_config(), tokenizer)
    if (embedding := model.get_input_embeddings()).padding_idx is not None:
        embedding.padding_idx = None if tokenizer.pad_token_id == tokenizer.eos_token_id else tokenizer.pad_token_id
    if model.can_generate():
        settings = {key: value for key, value in model.generation_config.to_diff_dict().items() if not _names_ids(key)}
        model.generation_config = GenerationConfig(**settings)
        adopt_special_ids(model.generation_config, tokenizer)


def adopt_special_ids(config: PreTrainedConfig | GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> None:
    """Copy the tokenizer's BOS, EOS and padding ids into `config`."""
    for key in ("bos_token_id", "eos_token_id", "pad_token_id"):
        setattr(config, key, getattr(tokenizer, key))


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


def _resize(model: PreTrainedModel, size: int) -> None:
    with quiet_transformers(), torch.random.fork_rng([]):
        model.resize_token_embeddings(size, mean_resizing=False)


def _names_ids(setting: str) -> bool:
    """Whether a generation setting holds token ids."""
    return setting.endswith(("_id", "_ids", "suppress_tokens", "sequence_bias"))
