"""How many tokens to add. docs/adapting.md has the measurements behind these figures."""

from dataclasses import dataclass

import numpy as np

from glotta.console import counted
from glotta.errors import UserError
from glotta.tokenizer import Extension

MOST_CHOSEN = 32_000

_LEAST_USES = 1000  # of a new token in training, for the model to learn it at little cost in quality
_LEAST_SAVING = 0.1  # the share by which new tokens must shorten the text to be worth adding


@dataclass(frozen=True)
class Choice:
    count: int
    saving: float  # as a share of the text's tokens
    reason: str


def choose_count(
    extension: Extension, sample_tokens: float, text_tokens: float, budget: float | None, asked: int | None
) -> Choice:
    """Choose how many of the extension's tokens to add: the number `asked`, or as many as training can learn.

    `sample_tokens` is the size of the sample that `extension` was learned from, and `text_tokens` that of the whole
    text, both in the old tokens. `budget` counts training tokens of the new language. Without it, training makes one
    pass over the text.
    """
    tokens = extension.first(asked or MOST_CHOSEN).tokens
    if not tokens and asked:
        raise UserError("--text has no pair of tokens that comes twice, so it gives no new token.", "Give more text.")
    # A byte that the base lacks saves nothing, and is needed all the same.
    shares = np.array([token.saving for token in tokens]) / sample_tokens
    savings = np.minimum(np.cumsum(np.where(np.isinf(shares), 0, shares)), 0.95)
    # Passing a text again shows a token in no new place.
    uses = shares * (np.minimum(budget / (1 - savings), text_tokens) if budget else text_tokens)
    learnable = int(np.sum(np.logical_and.accumulate(uses >= _LEAST_USES)))

    if asked:
        reason = f"{_gain(len(tokens), savings[-1])}, as --new-tokens asks."
        if len(tokens) < asked:
            reason = f"The text is too small for {counted(asked, 'new token')}. {_gain(len(tokens), savings[-1])}."
        if learnable < len(tokens):
            reason += (
                f" Training meets {learnable or 'none'} of them {_LEAST_USES:,} times or more, so expect them to"
                " buy speed and to cost quality, most of all on text unlike yours."
            )
        return Choice(len(tokens), savings[-1], reason)
    if not tokens or savings[-1] < _LEAST_SAVING:
        return Choice(0, 0, f"No tokens are added, since they would shorten this text by under {_LEAST_SAVING:.0%}.")
    if not learnable or savings[learnable - 1] < _LEAST_SAVING:
        offered = min(len(tokens), 4000)
        reason = (
            "No tokens are added, since training is too short to learn them, and they would cost quality. For speed "
            f"instead, --new-tokens {offered} shortens the text by about {savings[offered - 1]:.0%}."
        )
        return Choice(0, 0, reason)
    reason = f"{_gain(learnable, savings[learnable - 1])}: all that training meets {_LEAST_USES:,} times or more."
    return Choice(learnable, savings[learnable - 1], reason)


def _gain(count: int, saving: float) -> str:
    return f"Adding {counted(count, 'token')} shortens the text by about {saving:.0%}"
