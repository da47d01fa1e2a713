"""Mixing a trained model's weights back toward those that it began with, as in WiSE-FT (arXiv:2109.01903).

The last part of the way that training goes adds least on text like the corpus, and costs most on any other.
"""

from pathlib import Path

import torch

from glotta.adapting.extending import save_plain
from glotta.console import log
from glotta.exporting import load_standalone
from glotta.model import StoredModel


@torch.no_grad()
def mixed(trained: StoredModel, start: StoredModel, share: float, folder: Path) -> StoredModel:
    """`trained` with `share` of each weight taken from `start`. It is written to `folder`."""
    if trained.encoder.vocabulary_fingerprint != start.encoder.vocabulary_fingerprint:
        log.warning("The stage has changed the vocabulary, so its weights are not mixed with its base's.")
        return trained
    log.info("Mixing the weights %.0f%% of the way back to those before the stage.", 100 * share)
    model = load_standalone(trained).model
    # A tied head is listed too, since the stage may have untied it.
    earlier = dict(load_standalone(start).model.named_parameters(remove_duplicate=False))
    for name, weight in model.named_parameters():
        weight.lerp_(earlier[name], share)
    save_plain(model, torch.float32, trained.tokenizer, trained, folder)
    return StoredModel(folder, trained.trust)
