"""Continued BPE training, from a tokenizer's existing tokens (Purason et al., "Teaching Old Tokenizers New Words").

The library's trainer starts from characters, so each old token is shown to it as one character of its own.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from glotta.tokenizer.learning.bpe import LONGEST_WORD
from glotta.tokenizer.pipeline import SPACE

LEAST_USES = 2  # the minimum frequency of a new token in the text

_FIRST_SYMBOL = 0x10000  # from here up there is no white space and no surrogate
_PASSAGES_AT_ONCE = 512


@dataclass(frozen=True)
class Merge:
    left: str
    right: str
    uses: int  # in the text that it was learned from, those inside longer tokens included


def learn_merges(base: Tokenizer, texts: list[str], count: int, *, splits_words: bool) -> list[Merge]:
    """Learn up to `count` merges on top of `base`, in the order in which they apply.

    `splits_words` says that the base's pre-tokenizer splits text into words. If not, SentencePiece's rule is used.
    """
    tokens = {id_: token for token, id_ in base.get_vocab().items()}
    spelled = list(_spelled(base, tokens, texts, splits_words=splits_words))
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(rf"[^ ]{{1,{LONGEST_WORD}}}"), "removed", invert=True)
    size = len(set().union(*spelled) - {" "}) + min(count, sum(map(len, spelled)))
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=LEAST_USES, show_progress=False)
    learner.train_from_iterator(spelled, trainer)

    uses: Counter[str] = Counter()
    for start in range(0, len(spelled), _PASSAGES_AT_ONCE):
        for encoding in learner.encode_batch(spelled[start : start + _PASSAGES_AT_ONCE]):
            uses.update(encoding.tokens)
    pairs = json.loads(learner.to_str())["model"]["merges"]
    for left, right in reversed(pairs):
        for half in (left, right):
            uses[half] += uses[left + right]

    def text_of(symbols: str) -> str:
        return "".join(tokens[ord(symbol) - _FIRST_SYMBOL] for symbol in symbols)

    return [Merge(text_of(left), text_of(right), uses[left + right]) for left, right in pairs]


def _spelled(base: Tokenizer, tokens: dict[int, str], texts: list[str], *, splits_words: bool) -> Iterator[str]:
    """Each text rewritten with one character for each base token, and a space wherever no merge may join two."""
    may_open, may_follow = np.zeros((2, max(tokens) + 1), bool)
    for id_ in tokens.keys() - base.get_added_tokens_decoder().keys():
        may_open[id_] = splits_words or _is_letters(tokens[id_].removeprefix(SPACE))
        may_follow[id_] = splits_words or _is_letters(tokens[id_])
    for start in range(0, len(texts), _PASSAGES_AT_ONCE):
        for encoding in base.encode_batch(texts[start : start + _PASSAGES_AT_ONCE], add_special_tokens=False):
            ids, words = np.array(encoding.ids, np.uint32), np.array(encoding.word_ids)
            joins = (words[:-1] == words[1:]) & may_open[ids[:-1]] & may_follow[ids[1:]]
            symbols = np.insert(ids + _FIRST_SYMBOL, np.flatnonzero(~joins) + 1, ord(" "))
            yield symbols.astype("<u4").tobytes().decode("utf-32-le")


def _is_letters(text: str) -> bool:
    return all(unicodedata.category(character)[0] in "LM" for character in text)
