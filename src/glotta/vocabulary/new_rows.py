"""Training the rows of new tokens apart from the rest of the embedding and the head.

Hidden states lie mostly along a few directions. Adam moves every coordinate about equally far, so at a rate that
teaches a rare token anything, its logit swings wildly along those. So a row learns a change in which they are damped.

Shapes: T positions, D hidden size, N rows, K damped directions.
"""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from glotta.vocabulary.embeddings import per_layer_tables

CHANGE = "row_changes"  # in the name of each parameter that holds them

_DAMPED_SHARE = 1 / 16  # of all directions
_ROWS_FOR_THE_UNIT = 4096  # rows from which the size of a typical weight is measured


class _Rows(nn.Module):
    """A parametrization that adds trainable changes to the rows `ids` of an embedding or a head.

    Gradients are then kept, reduced and stepped for these rows alone.
    """

    ids: Tensor
    unit: Tensor
    damping_KD: Tensor

    def __init__(self, table: Tensor, ids: Collection[int]) -> None:
        super().__init__()
        self.row_changes = nn.Parameter(torch.zeros(len(ids), table.shape[1], device=table.device))
        # Changes count in the size of a typical weight, so that one rate suits every model.
        unit = table.detach()[:_ROWS_FOR_THE_UNIT].float().square().mean().sqrt()
        self.register_buffer("unit", unit, persistent=False)
        self.register_buffer("ids", torch.tensor(sorted(ids), device=table.device), persistent=False)
        self.register_buffer("damping_KD", torch.zeros(0, table.shape[1], device=table.device), persistent=False)

    def forward(self, table: Tensor) -> Tensor:
        return self.changed(table, self.row_changes)

    def changed(self, table: Tensor, changes_ND: Tensor) -> Tensor:
        ids, unit, damping_KD = (buffer.to(table.device) for buffer in (self.ids, self.unit, self.damping_KD))
        damped_ND = changes_ND - changes_ND @ damping_KD.T @ damping_KD
        return table.index_add(0, ids, (unit * damped_ND).to(table.dtype))


def train_rows_apart(
    model: PreTrainedModel, ids: Collection[int], *, alone: bool, resumed: Collection[str] = ()
) -> None:
    """Give the rows `ids` of the embeddings and the head parameters of their own. `alone` freezes all else.

    `resumed` are the names of the weights in a checkpoint that is continued. An older one has no per-layer rows.
    """
    if alone:
        model.requires_grad_(False)
    modules = [model.get_input_embeddings(), model.get_output_embeddings()]
    for path, table in per_layer_tables(model).items():
        if not resumed or any(path in name and CHANGE in name for name in resumed):
            modules.append(table)
    rows = {table: _Rows(table, ids) for table in {module.weight: None for module in modules}}  # one for a tied pair
    for module in modules:
        parametrize.register_parametrization(module, "weight", rows[module.weight], unsafe=True)


def fit_damping(model: PreTrainedModel, read_text: Callable[[], object]) -> None:
    """Set the damping that scales the head input's directions of highest variance down to the rest.

    `read_text` runs the model, and the directions are measured meanwhile.
    """
    head, seen = model.get_output_embeddings(), []
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().cpu()), prepend=True):
        read_text()
    hidden_TD = torch.cat([states.flatten(0, -2) for states in seen]).double()
    _, spreads, directions = torch.linalg.svd(hidden_TD, full_matrices=False)
    count = int(_DAMPED_SHARE * len(spreads))
    damping_KD = (1 - spreads[count] / spreads[:count]).sqrt()[:, None] * directions[:count]
    set_damping(model, damping_KD)


def set_damping(model: PreTrainedModel, damping_KD: Tensor) -> None:
    for rows in _rows_of_head(model):
        rows.damping_KD = damping_KD.to(rows.damping_KD).contiguous()


def damping_of(model: PreTrainedModel) -> Tensor | None:
    """The damping, without which the row changes mean nothing. None if no rows train apart."""
    return next((rows.damping_KD for rows in _rows_of_head(model)), None)


def _rows_of_head(model: PreTrainedModel) -> list[_Rows]:
    return [module for module in model.get_output_embeddings().modules() if isinstance(module, _Rows)]


def with_rows_in_place(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """`weights` with the row changes merged into their tables, under the names used without `train_rows_apart`."""
    weights, tables = dict(weights), dict[_Rows, Tensor]()
    for name, rows in model.named_modules(remove_duplicate=False):
        if isinstance(rows, _Rows):
            owner = name.removesuffix(".parametrizations.weight.0")
            table, changes = weights.pop(f"{owner}.parametrizations.weight.original"), weights.pop(f"{name}.{CHANGE}")
            weights[f"{owner}.weight"] = tables.setdefault(rows, rows.changed(table, changes))
    return weights
