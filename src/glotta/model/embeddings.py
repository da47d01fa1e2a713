"""Rows of the embedding and the output head: new ones, and ones that were never trained."""

from collections.abc import Iterable

import torch
from transformers import PreTrainedModel

from glotta.console import counted, log
from glotta.tokenizer.loading import quiet_transformers

# A row that was never a target has had the same updates as every other such row, or none at all. In SmolLM2 the chat
# tokens' nearest rows have a cosine of 0.9998 before chat tuning, and 0.993 after it.
_TWIN_COSINE = 0.999
_NEGLIGIBLE_NORM = 0.01  # of the median row's


@torch.no_grad()
def grow_embeddings(model: PreTrainedModel, vocabulary: int) -> None:
    """New rows start at the mean of the old ones, where they disturb the model's predictions least."""
    old = len(model.get_input_embeddings().weight)
    if vocabulary <= old:
        return
    with quiet_transformers(), torch.random.fork_rng():
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    head = model.get_output_embeddings()
    for rows in (model.get_input_embeddings().weight, head.weight, getattr(head, "bias", None)):
        if rows is not None:
            rows[old:] = rows[:old].mean(0, dtype=torch.float32)
    log.info("The embeddings grew by %s, for tokens that the base does not have.", counted(vocabulary - old, "row"))


@torch.no_grad()
def never_trained(model: PreTrainedModel, ids: Iterable[int]) -> set[int]:
    """Those of `ids` whose rows show that pretraining never met them."""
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
