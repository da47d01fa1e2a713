"""Extending a BPE with more tokens. Old tokens keep their ids, and the new merges come after the old ones."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from glotta.errors import UserError
from glotta.tokenizer.learning.merges import LEAST_USES, learn_merges
from glotta.tokenizer.learning.text_sample import Sample
from glotta.tokenizer.pipeline import (
    BYTE_ALPHABET,
    BYTE_TOKENS,
    SPACE,
    Pipeline,
    is_byte_level,
    is_plain_bpe,
    pipeline_of,
)
from glotta.tokenizer.spelling import Spelling

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_SURPLUS = 1.25  # merges to learn for each that is wanted, since some are passed over


@dataclass(frozen=True)
class NewToken:
    text: str  # as the vocabulary writes it
    halves: tuple[str, str] | None  # None for a character or a byte that the base lacks
    saving: float  # tokens, in the text that it was learned from


@dataclass(frozen=True)
class Extension:
    """A base tokenizer's definition, and the tokens to add to it."""

    base: Pipeline
    tokens: list[NewToken]  # each after its halves, so that any first few make an extension too

    def first(self, count: int) -> Extension:
        """The extension with only the first `count` reachable tokens.

        A token is unreachable if another way of merging its characters always wins.
        """
        candidates = self.tokens
        while True:
            chosen = Extension(self.base, candidates[:count])
            model = chosen.tokenizer().model
            model.ignore_merges = False  # under which any token is reached, but only as a whole word
            if not (lost := {token.text for token in chosen.tokens if len(model.tokenize(token.text)) != 1}):
                return chosen
            for token in candidates:
                if lost.intersection(token.halves or ()):
                    lost.add(token.text)
            candidates = [token for token in candidates if token.text not in lost]

    def tokenizer(self) -> Tokenizer:
        """The extended tokenizer, for plain text: no padding or truncation, and special token strings stay text."""
        tokenizer = Tokenizer.from_str(json.dumps(self.pipeline() | {"padding": None, "truncation": None}))
        tokenizer.encode_special_tokens = True
        return tokenizer

    def pipeline(self) -> Pipeline:
        """The base's definition with the new tokens and their merges appended."""
        # An added token that stands outside the vocabulary would be renumbered to follow the new ones.
        vocabulary = self.base["model"]["vocab"] | {
            added["content"]: added["id"] for added in self.base["added_tokens"]
        }
        first_id = max(vocabulary.values()) + 1
        vocabulary |= {token.text: id_ for id_, token in enumerate(self.tokens, start=first_id)}
        model = {"vocab": vocabulary, "merges": self.base["model"]["merges"] + self._merges(vocabulary)}
        return self.base | {"model": self.base["model"] | model}

    def _merges(self, vocabulary: dict[str, int]) -> list[tuple[str, str]]:
        if is_byte_level(self.base):
            return [token.halves for token in self.tokens if token.halves]
        # SentencePiece joins any two tokens that spell a third, and so does llama.cpp for such a vocabulary.
        new, added = {token.text for token in self.tokens}, {added["content"] for added in self.base["added_tokens"]}
        ordinary = [text for text in vocabulary if text not in added and text not in BYTE_TOKENS]
        return [
            (text[:cut], text[cut:])
            for text in ordinary
            for cut in range(1, len(text))
            if text[:cut] in vocabulary and text[cut:] in vocabulary and new & {text, text[:cut], text[cut:]}
        ]


def require_extensible(tokenizer: PreTrainedTokenizerBase, name: str) -> None:
    if obstacle := why_not_extensible(tokenizer):
        raise UserError(
            f"{name}: {obstacle}, and only byte-level BPE and the SentencePiece-style BPE of Llama 2 can be extended.",
            "Make a new tokenizer with `glotta tokenizer train`, and give it to the model as model.tokenizer.",
        )


def why_not_extensible(tokenizer: PreTrainedTokenizerBase) -> str | None:
    """Why this tokenizer cannot be extended, as a clause for a message, or None if it can."""
    model = (pipeline := pipeline_of(tokenizer))["model"]
    if model["type"] != "BPE":
        return f"its tokenizer is a {model['type']}"
    if not is_plain_bpe(pipeline):
        return "its tokenizer is a BPE that marks the start or the end of words"
    if not is_byte_level(pipeline) and not (model["byte_fallback"] and SPACE in model["vocab"]):
        return "its tokenizer is a BPE of characters, with no bytes to fall back on"
    return None


def learn_extension(base: Pipeline, spelling: Spelling, sample: Sample, count: int) -> Extension:
    """Learn candidate tokens, enough for `count` if the text has them, sorted by how many tokens they save."""
    characters = _missing_bytes(base, sample) if is_byte_level(base) else _missing_characters(base, sample)
    start = Extension(base, characters).tokenizer()
    texts = [passage.decode() for passage in sample.passages]
    tokens, usable, ceiling = list(characters), set(start.get_vocab()), float("inf")
    for merge in learn_merges(start, texts, round(count * _SURPLUS) + 100, splits_words=is_byte_level(base)):
        text = merge.left + merge.right
        if text not in usable and {merge.left, merge.right} <= usable and not _is_ascii_markup(spelling.of(text)):
            usable.add(text)
            ceiling = min(ceiling, merge.uses)  # keeps merges in their order
            tokens.append(NewToken(text, (merge.left, merge.right), ceiling))
    return Extension(base, sorted(tokens, key=lambda token: -token.saving))


def _missing_bytes(base: Pipeline, sample: Sample) -> list[NewToken]:
    """Tokens for the corpus's bytes that a byte-level base lacks. They rank first: without them text is lost."""
    present = sorted(set("".join(sample.character_counts).encode()))
    symbols = (BYTE_ALPHABET[byte] for byte in present)
    return [NewToken(symbol, None, float("inf")) for symbol in symbols if symbol not in base["model"]["vocab"]]


def _missing_characters(base: Pipeline, sample: Sample) -> list[NewToken]:
    """Tokens for the sample's characters that the base can spell only with byte fallback.

    Byte tokens cannot be merged, since only a single one is decoded as a byte.
    """
    tokenizer, uses = Extension(base, []).tokenizer(), Counter[str]()
    for passage in sample.passages:
        text = passage.decode()
        uses.update(tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text)
    return [
        NewToken(character, None, count * (len(character.encode()) - 1))
        for character, count in sorted(uses.items())
        if count >= LEAST_USES and not character.isascii() and tokenizer.token_to_id(character) is None
    ]


def _is_ascii_markup(text: bytes) -> bool:
    """Whether `text` is ASCII with no letters. Such tokens are not added.

    Punctuation, digits and spacing belong as much to the old language, and the base has chosen how to split them.
    """
    return text.isascii() and not any(chr(byte).isalpha() for byte in text)
