"""Making a model write its new tokens as often as a text has them, by a shift of each new row of the head.

A row made from a token's pieces says where the token fits, but not how common it is. A bias would, and most heads have
none. Hidden states share a large common part, however, so a step along one direction does what a bias does.

Shapes: T positions, D hidden size, N new tokens.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

_ROUNDS = 15
_LARGEST_STEP = 5.0  # in log-probability
_RIDGE = 1e-3  # keeps the direction short, which matters where the same rows are read as embeddings


@torch.no_grad()
def calibrate_rows(model: PreTrainedModel, ids: list[int], shares_N: Tensor, texts: Sequence[list[int]]) -> None:
    """`shares_N` is the part of all tokens that each of `ids` should make up, in `texts` and their like."""
    head = model.get_output_embeddings()
    parts = [_read(model, text, ids) for text in texts]
    hidden_TD, logits_TN, others_T, scales = (torch.cat(part) for part in zip(*parts, strict=True))

    moments_DD = (hidden_TD.T @ hidden_TD / len(hidden_TD)).double()
    moments_DD.diagonal().add_(_RIDGE * moments_DD.diagonal().mean())
    direction_D = torch.linalg.solve(moments_DD, hidden_TD.mean(0).double()).float()
    response_T = hidden_TD @ direction_D  # near 1 everywhere

    shifts_N = torch.zeros_like(shares_N)
    for _ in range(_ROUNDS):
        shifted_TN = torch.addr(logits_TN, response_T, shifts_N)
        totals_T = torch.logaddexp(shifted_TN.logsumexp(1), others_T)
        written_N = shifted_TN.sub_(totals_T[:, None]).exp_().mean(0)
        shifts_N += (shares_N / written_N).log().clamp(-_LARGEST_STEP, _LARGEST_STEP)
    head.weight[ids] += torch.outer(shifts_N / scales.mean(), direction_D).to(head.weight)


def _read(model: PreTrainedModel, text: list[int], ids: list[int]) -> tuple[Tensor, ...]:
    """The head's input, the logits of `ids`, those of all others as one, and the factor that the model puts on them."""
    head, seen = model.get_output_embeddings(), []
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0])):
        logits = model(input_ids=torch.tensor([text], device=model.device)).logits[0].float()
    unscaled = F.linear(seen[0][-1], head.weight, getattr(head, "bias", None)).float()
    scale = logits[-1] @ unscaled / (unscaled @ unscaled)
    new = logits[:, ids]
    logits[:, ids] = -torch.inf
    return tuple(part.cpu() for part in (seen[0].float(), new, logits.logsumexp(1), scale[None]))
