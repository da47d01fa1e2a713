"""Tokenizes each distinct word once. Most of a tokenizer's time goes into finding the words of a text again."""

import re
from array import array
from itertools import product
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from glotta.tokenizer.pipeline import Pipeline, any_of, is_byte_level, steps_of

_WORD = re.compile(r"\s*\S*(?:[^\S ]\s*\S*)*")  # up to a space that follows anything but white space
_KINDS_OF_CHARACTER = "aZs1.'(/ \n\tя中\u0301😀"  # that pre-tokenizers tell apart
_LOCAL_STEPS = {"NFC", "ByteLevel", "Split", "Digits", "Punctuation"}
_MOST_WORDS, _LONGEST_WORD = 1 << 18, 64  # that are kept
_NO_TOKEN = -1


class Located(NamedTuple):
    """Tokens, and where in the text each starts and ends."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def located_tokens(tokenizer: Tokenizer, text: str) -> Located:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    return Located(np.array(encoding.ids, np.int64), *np.array(encoding.offsets, np.int64).reshape(-1, 2).T)


class WordCache:
    """Gives what `located_tokens` gives, for a tokenizer that `keeps_words_apart`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values() if not token.normalized]
        self._added = re.compile(f"({any_of(added).pattern})")
        self._rows = _Rows(tokenizer)

    def located_tokens(self, text: str) -> Located:
        stretches = self._added.split(text)
        words = _WORD.findall(stretches[0])
        for token, after in zip(stretches[1::2], stretches[2::2], strict=True):
            words += token, *_WORD.findall(after)
        rows = b"".join(map(self._rows.__getitem__, words))
        ids, advances, sizes = np.frombuffer(rows, np.int32).reshape(-1, 3).T
        ends = np.add.accumulate(advances)
        if _NO_TOKEN in ids:
            ids, ends, sizes = (column[ids != _NO_TOKEN] for column in (ids, ends, sizes))
        return Located(ids, ends - sizes, ends)


class _Rows(dict[str, bytes]):
    """For each word, a row for each token: its id, how far it ends after the one before, and its length."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, word: str) -> bytes:
        encoding, values, last_end = self._tokenizer.encode(word, add_special_tokens=False), array("i"), 0
        for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            values.extend((id_, end - last_end, end - start))
            last_end = end
        if last_end < len(word):  # the tokenizer has dropped its end
            values.extend((_NO_TOKEN, len(word) - last_end, 0))
        if len(self) >= _MOST_WORDS:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = values.tobytes()
        return values.tobytes()


def keeps_words_apart(tokenizer: Tokenizer, pipeline: Pipeline) -> bool:
    """Whether a word has the same tokens alone as in any text. Most byte-level tokenizers are like that."""
    steps = steps_of(pipeline["normalizer"]) + steps_of(pipeline["pre_tokenizer"])
    if not is_byte_level(pipeline) or any(step["type"] not in _LOCAL_STEPS for step in steps):
        return False
    for token in pipeline["added_tokens"]:
        spans_words = token["normalized"] and re.search(r"\S ", token["content"])
        if token["lstrip"] or token["rstrip"] or token["single_word"] or spans_words:
            return False

    def pieces(text: str) -> list[str]:
        return [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]

    trial = "".join(f"{a}{b} {c}{a}" for a, b, c in product(_KINDS_OF_CHARACTER, repeat=3))
    by_word = [piece for word in _WORD.findall(trial) for piece in pieces(word)]
    return not pipeline["model"].get("dropout") and pieces(trial) == by_word
