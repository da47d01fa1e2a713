"""An adapter's part in the embedding and the head: how many rows it was made for, and which of them it trains."""

from collections.abc import Collection, Mapping

import torch
from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import check_target_module_exists
from torch import Tensor, nn
from transformers import PreTrainedModel

from glotta.vocabulary import per_layer_tables

PREFIX = "base_model.model."  # of the base's modules, in an adapter's keys
TOKEN_ROWS = "trainable_tokens_delta"  # in the name of the rows that train beside an adapter. They replace the base's
_COPIES = ("base_layer", "original_module", "modules_to_save", "token_adapter", "default")


def table_paths(base: PreTrainedModel) -> tuple[str, str]:
    """The names of the embedding and of the head."""
    names = {module: name for name, module in base.named_modules()}
    return names[base.get_input_embeddings()], names[base.get_output_embeddings()]


def is_named(path: str, name: str) -> bool:
    return path == name or path.endswith(f".{name}")


def stored_size(base: PreTrainedModel, weights: Mapping[str, Tensor]) -> int | None:
    """The number of tokens that the adapter's tensors are made for, if any of them depends on it."""
    return max((weights[key].shape[axis] for key, axis in _token_axes(base, weights).items()), default=None)


def grown(base: PreTrainedModel, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`weights` for a base that has since gained tokens. Like the base's own, their new rows start at the mean."""
    result, size, old = dict(weights), len(base.get_input_embeddings().weight), stored_size(base, weights)
    for key, axis in _token_axes(base, weights).items():
        if weights[key].shape[axis] == old and old < size:
            mean = weights[key].mean(axis, keepdim=True, dtype=torch.float32)
            result[key] = torch.cat([weights[key].float(), mean.repeat_interleave(size - old, axis)], axis)
    return result


def add_token_rows(config: PeftConfig, base: PreTrainedModel, ids: Collection[int]) -> dict[str, list[int]]:
    """Lists `ids` in the config as rows that train, wherever they cannot yet. Returns the added ones by table."""
    embedding, head = table_paths(base)
    listed = config.trainable_token_indices or {}
    listed = listed if isinstance(listed, dict) else {embedding: listed}
    rows = {next((p for p in (embedding, head) if is_named(p, name)), name): list(v) for name, v in listed.items()}
    tables = [path for path in (embedding, head) if not _trains_every_row(config, path)]
    is_tied = base.get_output_embeddings().weight is base.get_input_embeddings().weight
    if is_tied and len(tables) < 2 and config.ensure_weight_tying:  # what trains for one then serves both
        tables = []
    if is_tied and embedding in tables:
        # Rows on a tied embedding go to the head too, unless that has other rows.
        if embedding not in rows and (head in rows or head not in tables):
            tables.remove(embedding)
        elif rows.get(head, rows.get(embedding)) == rows.get(embedding):
            tables = [embedding]
            rows.pop(head, None)
    tables += [path for path in per_layer_tables(base) if not _trains_every_row(config, path)]
    added = {path: new for path in tables if (new := sorted(set(ids).difference(rows.get(path, ()))))}
    if added:
        config.trainable_token_indices = rows | {path: rows.get(path, []) + new for path, new in added.items()}
    return added


def with_room_for(added: Mapping[str, list[int]], model: PeftModel, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """`weights` for the model to which `add_token_rows` has added rows. `start_rows` gives those their values."""
    weights = dict(weights)
    for name, module in model.named_modules():
        for own in ("weight", "bias") if added and "token_adapter" in dict(module.named_children()) else ():
            if f"{name}.{own}" in weights:
                weights[f"{name}.token_adapter.base_layer.{own}"] = weights.pop(f"{name}.{own}")
    for path, new in added.items():
        rows = model.get_parameter(f"{(key := f'{PREFIX}{path}.token_adapter.{TOKEN_ROWS}')}.{model.active_adapter}")
        if len(rows) == len(new) or key in weights:
            blank = torch.zeros(len(new), rows.shape[1])
            weights[key] = torch.cat([weights[key].float(), blank]) if key in weights else blank
    return weights


@torch.no_grad()
def start_rows(added: Mapping[str, list[int]], model: PeftModel) -> None:
    """Starts the added rows as those of their tables, which the adapter may have brought, so that no logit moves."""
    for path, new in added.items():
        layer = model.get_submodule(f"{PREFIX}{path}.token_adapter")
        layer.get_parameter(f"{TOKEN_ROWS}.{model.active_adapter}")[-len(new) :] = layer.base_layer.weight[new]


def tables_without(ids: range, model: PeftModel, loaded: Collection[str]) -> list[str]:
    """The names of the tables whose rows `ids` would come neither from the `loaded` tensors nor from trained rows."""
    base, lacking = model.get_base_model(), []
    names = {module: name for name, module in model.named_modules()}
    given = {weight for name, weight in model.named_parameters(remove_duplicate=False) if name in loaded}
    for table in (base.get_input_embeddings(), base.get_output_embeddings(), *per_layer_tables(base).values()):
        parts = dict(table.named_children())
        rows = parts["token_adapter"].token_indices[model.active_adapter] if "token_adapter" in parts else ()
        name, weight = _own_weight(table, names[table])
        if "modules_to_save" not in parts and weight not in given and not set(ids) <= set(rows):
            lacking.append(name)
    return lacking


def _own_weight(table: nn.Module, path: str) -> tuple[str, Tensor]:
    """The base's weight under whatever wraps a table."""
    return next((f"{path}.{name}", weight) for name, weight in table.named_parameters() if _bare(name) == "weight")


def _trains_every_row(config: PeftConfig, path: str) -> bool:
    is_target = bool(config.target_modules and check_target_module_exists(config, path))
    return is_target or any(is_named(path, name) for name in config.modules_to_save or ())


def _token_axes(base: PreTrainedModel, weights: Mapping[str, Tensor]) -> dict[str, int]:
    """The keys of the tensors that have an entry for each token, with that axis."""
    embedding, head = table_paths(base)
    axes = {f"{embedding}.weight": 0, f"{embedding}.lora_embedding_A": 1}
    axes |= {f"{path}.weight": 0 for path in per_layer_tables(base)}
    axes |= {
        f"{head}.{name}": 0 for name in ("weight", "bias", "lora_B.weight", "lora_B.bias", "lora_magnitude_vector")
    }
    found = {key: axes.get(_bare(key.removeprefix(PREFIX))) for key in weights}
    return {key: axis for key, axis in found.items() if axis is not None and weights[key].ndim > axis}


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _COPIES)
