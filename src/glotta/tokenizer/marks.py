"""glotta's own keys in tokenizer_config.json, which transformers preserves and ignores."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from glotta.storage import read_json

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# The template is there for later tuning, and the model has not learned it yet.
NEVER_CHATTED = "chat_template_is_untrained"
# Ranges [start, stop) of tokens that came after pretraining.
_NEW_IDS = "new_token_ranges"
# Beside an adapter: its base has to be resized to this tokenizer, also if that is the smaller one.
_REPLACES = "replaces_base_vocabulary"


def marked_new(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """The ids that are recorded as added after pretraining."""
    return {id_ for start, stop in tokenizer.init_kwargs.get(_NEW_IDS, ()) for id_ in range(start, stop)}


def mark_new(tokenizer: PreTrainedTokenizerBase, ids: Iterable[int]) -> None:
    """Record `ids` as the tokens that were added after pretraining, replacing any earlier record."""
    runs = ([id_ for _, id_ in run] for _, run in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0]))
    _mark(tokenizer, _NEW_IDS, [[run[0], run[-1] + 1] for run in runs])


def replaces_base_vocabulary(adapter: Path) -> bool:
    """Whether the adapter's tokenizer replaces its base model's vocabulary."""
    settings = adapter / "tokenizer_config.json"
    return settings.exists() and read_json(settings).get(_REPLACES, False)


def mark_replacing(tokenizer: PreTrainedTokenizerBase, replaces: bool) -> None:
    """Record whether this tokenizer replaces the base model's vocabulary."""
    _mark(tokenizer, _REPLACES, replaces)


def _mark(tokenizer: PreTrainedTokenizerBase, key: str, value: object) -> None:
    tokenizer.init_kwargs.pop(key, None)
    if value:
        tokenizer.init_kwargs[key] = value
