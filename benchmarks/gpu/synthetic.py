"""A made-up language: a tokenizer of any size, and chats, pairs and documents of realistic lengths."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from glotta.tokenizer.chat.templates import CHATML

Record = dict[str, Any]

_BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # the last ids
_SPACE = "Ġ"


@dataclass(frozen=True)
class Lengths:
    """Log-normal, in tokens."""

    median: float
    spread: float  # the standard deviation of the logarithm
    most: int

    def draw(self, rng: np.random.Generator) -> int:
        return int(np.clip(rng.lognormal(np.log(self.median), self.spread), 2, self.most))


@dataclass(frozen=True)
class Chats:
    system: int  # the tokens of the one system prompt that they share
    question: Lengths
    answer: Lengths


# As in Self-Instruct's tasks, after a system prompt as long as the default one of a chat template.
INSTRUCTIONS = Chats(24, Lengths(35, 0.9, 400), Lengths(45, 1.1, 500))
TINY_CHATS = Chats(12, Lengths(6, 0.6, 20), Lengths(12, 0.6, 40))


class Language:
    """Each word is one token, and a few words are far commoner than the rest."""

    def __init__(self, vocabulary: int) -> None:
        spellings = ("".join(letters) for length in count(1) for letters in product(ascii_lowercase, repeat=length))
        self._words = list(islice(spellings, vocabulary - len(_BYTES) - len(_SPECIAL)))
        self._rng = np.random.default_rng(0)

    def tokenizer(self) -> PreTrainedTokenizerFast:
        tokens = [*_BYTES, *(_SPACE + word for word in self._words)]
        merges = [(_SPACE + word[:-1], word[-1]) for word in self._words]
        bpe = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges))
        bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        bpe.add_special_tokens(_SPECIAL)
        return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_SPECIAL[0], chat_template=CHATML)

    def text(self, tokens: int | Lengths) -> str:
        length = tokens.draw(self._rng) if isinstance(tokens, Lengths) else tokens
        ranks = (len(self._words) ** self._rng.random(length)).astype(int) - 1  # Zipf's law
        return " ".join(self._words[rank] for rank in ranks)

    def chats(self, number: int, kind: Chats) -> list[Record]:
        system = [self._turn("system", kind.system)] if kind.system else []
        return [
            {"messages": [*system, self._turn("user", kind.question), self._turn("assistant", kind.answer)]}
            for _ in range(number)
        ]

    def pairs(self, number: int, kind: Chats) -> list[Record]:
        return [
            {"prompt": prompt, "chosen": [answer], "rejected": [self._turn("assistant", kind.answer)]}
            for *prompt, answer in (chat["messages"] for chat in self.chats(number, kind))
        ]

    def documents(self, number: int, lengths: Lengths) -> list[Record]:
        return [{"text": self.text(lengths)} for _ in range(number)]

    def _turn(self, role: str, tokens: int | Lengths) -> Record:
        return {"role": role, "content": self.text(tokens)}


def write_records(path: Path, records: Iterable[Record]) -> Path:
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path
