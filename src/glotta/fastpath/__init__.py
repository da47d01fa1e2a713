"""The fast paths that a model runs on, and the probe that admits each."""

from glotta.fastpath.compiling import compile_layers
from glotta.fastpath.fusing import fusable_norms
from glotta.fastpath.packing import KEPT_KEYS, kernels_for
from glotta.fastpath.probe import Wishes, choose_path, probe_ids
from glotta.fastpath.reference import TokenLosses
from glotta.fastpath.scorer import Scorer

__all__ = [
    "KEPT_KEYS",
    "Scorer",
    "TokenLosses",
    "Wishes",
    "choose_path",
    "compile_layers",
    "fusable_norms",
    "kernels_for",
    "probe_ids",
]
