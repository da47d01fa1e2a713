"""Fitting the rows of new tokens to a corpus, without training.

A row made from a token's pieces encodes only its spelling. Two things are added: a code of the tokens that it co-occurs
with, and its frequency.

Shapes: T positions, D hidden size, N new tokens.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from glotta.vocabulary.cooccurrence import cooccurrence_codes

_CODE_SHARE = 1 / 12  # a code's length, as a share of the hidden size
_LONGEST_CODE = 64  # dimensions
_CODE_NORM = 0.6  # as a share of the old rows' mean norm
_ROUNDS = 15  # of frequency matching
_LARGEST_STEP = 5.0  # in log-probability
_RIDGE = 1e-3  # keeps the direction short, which matters where the same rows are read as embeddings


@torch.no_grad()
def calibrate_rows(model: PreTrainedModel, ids: list[int], corpus: np.ndarray, texts: Sequence[list[int]]) -> None:
    """Add co-occurrence codes to the rows `ids`, and match their predicted frequencies to `corpus`, in place.

    Counts come from all of `corpus`. The model runs only on `texts`, which are a small part of it.
    """
    _add_codes(model, ids, corpus, texts[::2])
    counts = np.bincount(corpus, minlength=max(ids) + 1)[ids] + 0.5
    _match_frequencies(model, ids, torch.tensor(counts / (len(corpus) + len(ids)), dtype=torch.float32), texts)


def _add_codes(model: PreTrainedModel, ids: list[int], corpus: np.ndarray, texts: Sequence[list[int]]) -> None:
    """Add the co-occurrence codes to the new rows, along directions in which hidden states barely vary.

    That holds in both languages, so the codes do no harm now, and training can learn to use them.
    """
    draws = np.random.default_rng(0)
    old_words = [draws.integers(min(ids), size=len(text)).tolist() for text in texts]
    hidden_TD = torch.cat([_read(model, text, ids)[0] for text in (*texts, *old_words)]).double()
    quietest_DD = torch.linalg.eigh(hidden_TD.T @ hidden_TD).eigenvectors.float()
    length = min(max(1, int(_CODE_SHARE * len(quietest_DD))), _LONGEST_CODE)
    tables = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    for side, (table, code) in enumerate(zip(tables, cooccurrence_codes(corpus, ids, length), strict=True)):
        directions = quietest_DD[:, side * length :][:, : code.shape[1]]
        norm = _CODE_NORM * float(table[: min(ids)].norm(dim=1, dtype=torch.float32).mean())
        table[ids] += (norm * code @ directions.T).to(table)


def _match_frequencies(model: PreTrainedModel, ids: list[int], shares_N: Tensor, texts: Sequence[list[int]]) -> None:
    """Shift the head's rows `ids` so that each token's mean predicted probability is its share in `shares_N`.

    Most heads have no bias. But hidden states have a large component in common, so a step along it acts as one.
    """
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
    """Run the model on `text`, and return four tensors on the CPU.

    They are the head's input, the logits of `ids`, the logsumexp of all other logits, and the model's logit scale.
    """
    head, seen = model.get_output_embeddings(), []
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0])):
        logits = model(input_ids=torch.tensor([text], device=model.device)).logits[0].float()
    unscaled = F.linear(seen[0][-1], head.weight, getattr(head, "bias", None)).float()
    scale = logits[-1] @ unscaled / (unscaled @ unscaled)
    new = logits[:, ids]
    logits[:, ids] = -torch.inf
    return tuple(part.cpu() for part in (seen[0].float(), new, logits.logsumexp(1), scale[None]))
