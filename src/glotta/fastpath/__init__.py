"""Faster ways to compute a model's loss, and the probe that verifies each before it is used."""

from glotta.fastpath.compiling import compile_layers
from glotta.fastpath.fusing import fusable_norms
from glotta.fastpath.packing import KEPT_KEYS, PACKED, AttentionSettings, Reach, kernels_for
from glotta.fastpath.probe import Wishes, choose_path, probe_ids
from glotta.fastpath.recurrent import mixers_of
from glotta.fastpath.reference import TokenLosses
from glotta.fastpath.scorer import ComputePath, Scorer

__all__ = [
    "KEPT_KEYS",
    "PACKED",
    "AttentionSettings",
    "ComputePath",
    "Reach",
    "Scorer",
    "TokenLosses",
    "Wishes",
    "choose_path",
    "compile_layers",
    "fusable_norms",
    "kernels_for",
    "mixers_of",
    "probe_ids",
]
