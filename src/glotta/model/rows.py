"""Training some rows of the embedding and the head, and nothing else."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel


class _Rows(nn.Module):
    """Lies over a frozen table, so that gradients are kept, reduced and stepped for these rows alone."""

    ids: Tensor

    def __init__(self, table: Tensor, ids: Collection[int]) -> None:
        super().__init__()
        self.register_buffer("ids", torch.tensor(sorted(ids), device=table.device), persistent=False)
        self.trainable_tokens = nn.Parameter(table.detach()[self.ids].float())

    def forward(self, table: Tensor) -> Tensor:
        return table.index_copy(0, self.ids, self.trainable_tokens.to(table.dtype))


def train_only_rows(model: PreTrainedModel, ids: Collection[int]) -> None:
    model.requires_grad_(False)
    modules = (model.get_input_embeddings(), model.get_output_embeddings())
    rows = {table: _Rows(table, ids) for table in {module.weight: None for module in modules}}  # one for a tied pair
    for module in modules:
        parametrize.register_parametrization(module, "weight", rows[module.weight], unsafe=True)


def with_rows_in_place(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The model's whole `weights`, under the names that it has without `train_only_rows`."""
    weights, tables = dict(weights), dict[_Rows, Tensor]()
    for name, rows in model.named_modules(remove_duplicate=False):
        if isinstance(rows, _Rows):
            owner = name.removesuffix(".parametrizations.weight.0")
            table, trained = (
                weights.pop(f"{owner}.parametrizations.weight.original"),
                weights.pop(f"{name}.trainable_tokens"),
            )
            weights[f"{owner}.weight"] = tables.setdefault(rows, table.index_copy(0, rows.ids.cpu(), trained))
    return weights
