"""Applies the token rows that train beside an adapter without copying the embedding table.

peft writes them into a copy of the whole table at each call, and takes the gradient of all of it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

from glotta.fastpath.fusing import overlay
from glotta.internals import huggingface
from glotta.kernels import TrainedRows
from glotta.model import Model


class _RowsApart(nn.Module):
    """Mixin for peft's trainable-tokens layer: runs the frozen table, then overwrites the trained tokens' results."""

    base_layer: Any
    ids: Tensor
    slots: Tensor  # for each token, which of the rows is its own, or -1

    @property
    def rows(self) -> Tensor:
        (rows,) = self.trainable_tokens_delta.values()  # type: ignore[operator]
        return rows

    def forward(self, x: Tensor) -> Tensor:
        base, plain = self.base_layer, self.base_layer(x)
        if not isinstance(base, nn.Embedding):
            own = F.linear(x, self.rows.to(x.dtype), None if base.bias is None else base.bias[self.ids])
            return plain.index_copy(-1, self.ids, own.to(plain.dtype))
        slots = self.slots[x]
        own = F.embedding(slots.clamp(min=0), self.rows).to(base.weight.dtype)
        if base.padding_idx is not None:  # an embedding gives that row no gradient
            own = own.where((x != base.padding_idx)[..., None], own.detach())
        if (scale := huggingface.embedding_scale(self)) is not None:
            own = own * scale.to(own.dtype)
        return own.where(slots[..., None] >= 0, plain)


def layers_with_rows(model: Model) -> list[TrainableTokensLayer]:
    return [
        layer for layer in model.modules() if isinstance(layer, TrainableTokensLayer) and len(layer.token_indices) == 1
    ]


def set_rows_apart(model: Model, apart: bool) -> None:
    overlay(_RowsApart, model, layers := layers_with_rows(model) if apart else [])
    for layer in layers:
        (ids,), table = layer.token_indices.values(), layer.base_layer.weight
        layer.ids = torch.tensor(ids, device=table.device)
        layer.slots = layer.ids.new_full([len(table)], -1).scatter(
            0, layer.ids, torch.arange(len(ids), device=table.device)
        )


def weights_of(head: nn.Module) -> tuple[Tensor, TrainedRows | None]:
    """The head's weight matrix, and the trained rows that replace some of its rows, if any."""
    if isinstance(head, BaseTunerLayer):  # its `weight` is the base's alone
        raise NotImplementedError("the head has an adapter")
    layer = getattr(head, "token_adapter", None)
    if isinstance(layer, _RowsApart):
        return layer.base_layer.weight, TrainedRows(layer.ids, layer.rows)
    return head.weight, None  # type: ignore[return-value]
