"""Merging an adapter into its base, where peft's own merge would change the logits or fail."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.hardware import is_out_of_memory
from glotta.runs import ModelFiles

_TOLERANCE = 1e-4  # of the logits' range
_PROBE_TOKENS = 8


@contextmanager
def merging(model: PeftModel, files: ModelFiles) -> Iterator[None]:
    """Wraps the merge of `model`: unties a head that needs weights of its own, and explains a failure."""
    if model.active_peft_config.is_prompt_learning:
        raise UserError(f"{files.name} is a learned prompt, which no weights can hold.", "Use it through peft.")
    base = model.get_base_model()
    was_tied = _is_tied(base)
    _untie_if_adapted(base)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on tied weights; the result is checked
            yield
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        problem = f"peft cannot merge {files.name} into its base: {first_line(error)}"
        raise UserError(problem, "Use it as an adapter: with `glotta generate`, or through peft.") from None
    if was_tied and not _is_tied(base):
        base.config.tie_word_embeddings = base.config.get_text_config().tie_word_embeddings = False
        log.info("The adapter has a head apart from the embedding, so the two are no longer tied.")


@torch.no_grad()
def merge_adapter(model: PeftModel, files: ModelFiles) -> PreTrainedModel:
    """The base with the adapter merged in, if that gives the same logits. The model is whole, and in fp32."""
    ids = torch.arange(_PROBE_TOKENS, device=model.device)[None] + _PROBE_TOKENS
    with merging(model, files):
        expected = model(input_ids=ids).logits
        merged = model.merge_and_unload()
    error = (merged(input_ids=ids).logits - expected).abs().max()
    if error > _TOLERANCE * (expected.max() - expected.min()):
        problem = f"Merging {files.name} into its base changes its logits by up to {error:.3g}."
        raise UserError(problem, "Add `lora: {}` to train it on as an adapter.")
    return merged


def _is_tied(base: PreTrainedModel) -> bool:
    return not set(base.get_input_embeddings().parameters()).isdisjoint(base.get_output_embeddings().parameters())


def _untie_if_adapted(base: PreTrainedModel) -> None:
    """Gives a tied head its own copy, since an update to one of the pair would be merged into both."""
    embedding, head = base.get_input_embeddings(), base.get_output_embeddings()
    layers = [module for table in (embedding, head) for module in table.modules() if isinstance(module, BaseTunerLayer)]
    if not layers or any(getattr(layer, "tied_adapter", None) for layer in layers):  # token rows, the same in both
        return
    shared = set(embedding.parameters())
    for module in head.modules():
        if isinstance(module, nn.Linear) and module.weight in shared:
            module.weight = nn.Parameter(module.weight.detach().clone(), module.weight.requires_grad)
