"""The tokens that end an answer."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from glotta.tokenizer.chat.format import ChatFormat

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase


def find_stop_ids(
    tokenizer: PreTrainedTokenizerBase,
    chat: ChatFormat | None,
    generation: GenerationConfig | None = None,
    *,
    among: Container[int] | None = None,
) -> list[int]:
    """The template's end of turn, the tokenizer's EOS, and the ids that `generation` lists, in that order.

    A generation config may have been written for another vocabulary, so `among` can limit which of its ids count.
    """
    end_of_turn = tokenizer.get_added_vocab().get(chat.end_of_turn) if chat else None
    listed = generation.eos_token_id if generation else []
    valid = [id_ for id_ in (listed if isinstance(listed, list) else [listed]) if among is None or id_ in among]
    return [id_ for id_ in dict.fromkeys([end_of_turn, tokenizer.eos_token_id, *valid]) if id_ is not None]
