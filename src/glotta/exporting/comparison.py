"""Compares an export's token ids and logits with its source's, on a fixed probe text."""

from itertools import zip_longest

import torch
from torch import Tensor

from glotta.errors import GlottaError
from glotta.exporting.streaming import Streamed

# Several scripts, and the places where splitting rules disagree: digits, contractions, and runs of white space.
PROBE_TEXT = (
    "The river's 1234567 stones weren't green.  Não há coração, às 9h45!\n\n"
    "Всё смешалось в доме. Tiếng Việt rất đẹp. 满纸荒唐言，一把辛酸泪。\n\tif (x <= 3.14) {   return 🙂; }"
)
PROBE_TOKENS = 64

# The largest error in any logit, as a share of the logits' range, so that a model with small logits is held as tightly.
_TOLERANCES = {"fp32": 1e-4, "f16": 5e-3, "bf16": 4e-2, "q8_0": 5e-2}
# llama.cpp makes these from an F16 file that has passed. Their logits only show a wreck, and bits per byte the cost.
_TOLERANCES |= dict.fromkeys(("q6_k", "q5_k_m", "q4_k_m"), 0.5)


class NotTheSame(GlottaError):
    """An export differs from its source."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"{difference}\nNothing was written. Please report this, with the model's config.json.")


@torch.no_grad()
def logits_of(streamed: Streamed, ids: list[int]) -> Tensor:
    inputs = torch.tensor([ids])
    with streamed.running() as model:
        return model.eval()(input_ids=inputs, attention_mask=torch.ones_like(inputs)).logits[0].float()


def require_same_logits(found: Tensor, expected: Tensor, precision: str, who: str) -> float:
    """Raise unless the logits agree within the tolerance for `precision`. Returns the largest error."""
    if found.shape != expected.shape:
        raise NotTheSame(f"{who} has {found.shape[-1]:,} logits, and the source has {expected.shape[-1]:,}.")
    error = (found - expected).abs().max().item()
    allowed = _TOLERANCES[precision] * (expected.max() - expected.min()).item()
    if not error <= allowed:  # NaN fails too
        raise NotTheSame(f"{who} gives logits up to {error:.3g} from the source's, where {allowed:.3g} is allowed.")
    return error


def require_same_ids(found: list[int], expected: list[int], who: str) -> None:
    if found != expected:
        at = next(n for n, (ours, theirs) in enumerate(zip_longest(found, expected)) if ours != theirs)
        raise NotTheSame(
            f"{who} gives other token ids than the source: {found[at : at + 4]} for {expected[at : at + 4]}, "
            f"at position {at}."
        )
