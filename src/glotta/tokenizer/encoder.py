"""Encoding text to token ids. A special token's string in the user's text is encoded as ordinary text."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from glotta.storage import fingerprint
from glotta.tokenizer.pipeline import BYTE_ALPHABET, any_of, is_byte_level
from glotta.tokenizer.words import Located, WordCache, keeps_words_apart, located_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# Stands in for a spelled special token while a template runs. Plain ASCII passes `tojson` and `trim` unchanged.
_ESCAPE = "q7zglotta{}x3k"
_ESCAPED = re.compile(_ESCAPE.format(r"(\d+)"))
_ALIAS = "\U0010fffd{}\U0010fffc"


class Encoder:
    """Encodes plain text and rendered chat templates. Only a template's own markup yields special token ids.

    Without `specials_as_text`, so does any text that spells one.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, *, specials_as_text: bool = True) -> None:
        self.specials_as_text = specials_as_text
        self._definition = _with_role_tokens_special(tokenizer.backend_tokenizer.to_str(), str(tokenizer.chat_template))
        self._markup = self._copy(specials_as_text=False)
        self._text = self._copy(specials_as_text=specials_as_text)
        self.added: dict[int, AddedToken] = self._markup.get_added_tokens_decoder()
        self._special_ids = {token.content: id_ for id_, token in self.added.items() if token.special}
        self._special = any_of(list(self._special_ids))
        self._unknown_id: int | None = tokenizer.unk_token_id
        self.size = max(self._markup.get_vocab().values()) + 1
        self.dtype = np.dtype(np.uint16 if self.size <= 1 << 16 else np.uint32)

    @cached_property
    def pipeline_fingerprint(self) -> str:
        """A hash of the tokenizer's whole serialized definition."""
        return fingerprint(self._definition)

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        """A hash of the vocabulary alone, which is independent of how a library release serializes a tokenizer."""
        return fingerprint(self._markup.get_vocab())

    def encode_texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all texts end to end, and the length of each. Runs on every core."""
        encodings = self._text.encode_batch_fast(texts, add_special_tokens=False)
        lengths = np.fromiter(map(len, encodings), np.int64, len(texts))
        return np.fromiter(chain.from_iterable(each.ids for each in encodings), self.dtype, lengths.sum()), lengths

    def encode_text(self, text: str) -> list[int]:
        return self._text.encode(text, add_special_tokens=False).ids

    def escape(self, value: Any) -> Any:
        """Replace special tokens in every string within `value` by placeholders, which `encode_rendered` undoes."""
        if not self.specials_as_text:
            return value
        if isinstance(value, str):
            return self._special.sub(lambda match: _ESCAPE.format(self._special_ids[match[0]]), value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list) else value

    def encode_rendered(self, text: str, spans: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of a template's output, and for each whether it overlaps one of the ascending `spans`."""
        if _ESCAPED.search(text):
            # The template's special tokens take aliases, so that one pass can tell them from the user's.
            tokenizer, real_ids = self._aliased
            edges = [0, *(edge for span in spans for edge in span)]
            moved = list(accumulate(len(self._unescape(text[start:end])) for start, end in pairwise(edges)))
            spans = list(zip(moved[::2], moved[1::2], strict=True))
            ids, starts, ends = located_tokens(tokenizer, self._unescape(text))
            ids = np.array([real_ids.get(id_, id_) for id_ in ids.tolist()])
        else:
            ids, starts, ends = self._located_tokens(text)
        firsts, lasts = np.array(spans, np.int64).reshape(-1, 2).T
        # More spans start before a token's end than are over by its start.
        return ids.astype(self.dtype), firsts.searchsorted(ends, "left") > lasts.searchsorted(starts, "right")

    def oddities(self, text: str, ids: np.ndarray) -> Counter[str]:
        """Counts to warn the user about: special token strings, lost bytes and unknown tokens.

        `ids` is what `text` was encoded to.
        """
        found = {"spelled_special" if self.specials_as_text else "control": len(self._special.findall(text))}
        if self._missing_bytes:
            raw = text.encode()
            found["lost_bytes"] = len(raw) - len(raw.translate(None, self._missing_bytes))
        if self._unknown_id is not None and not self._is_byte_level:
            found["unknown_tokens"] = int(np.count_nonzero(ids == self._unknown_id))
        return Counter({key: count for key, count in found.items() if count})

    def count_bytes(self, ids: np.ndarray) -> int:
        """How many bytes of UTF-8 text these tokens stand for. Special tokens stand for none."""
        if self._is_byte_level:  # exact even where a window cuts a character in two
            return int(self._byte_lengths[ids].sum())
        return len(self._markup.decode(ids.tolist(), skip_special_tokens=True).encode())

    def _copy(self, *, specials_as_text: bool) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._definition)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.post_processor = None  # it may trim the offsets of whitespace
        tokenizer.encode_special_tokens = specials_as_text
        return tokenizer

    def _unescape(self, text: str) -> str:
        """Replace the template's special tokens by their aliases, and restore the user's escaped text."""
        text = self._special.sub(lambda match: _ALIAS.format(self._special_ids[match[0]]), text)
        return _ESCAPED.sub(lambda match: str(self.added.get(int(match[1]), match[0])), text)

    @cached_property
    def _aliased(self) -> tuple[Tokenizer, dict[int, int]]:
        """A tokenizer that has an alias for each special token, and the map from alias ids to real ids."""
        tokenizer = self._copy(specials_as_text=True)
        aliases = {
            id_: AddedToken(_ALIAS.format(id_), lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
            for id_, token in self.added.items()
            if token.special
        }
        tokenizer.add_tokens(list(aliases.values()))
        vocabulary = tokenizer.get_vocab()
        return tokenizer, {vocabulary[alias.content]: id_ for id_, alias in aliases.items()}

    @cached_property
    def _located_tokens(self) -> Callable[[str], Located]:
        if keeps_words_apart(self._markup, json.loads(self._definition)):
            return WordCache(self._markup).located_tokens
        return partial(located_tokens, self._markup)

    @cached_property
    def _is_byte_level(self) -> bool:
        return is_byte_level(json.loads(self._definition))

    @cached_property
    def _missing_bytes(self) -> bytes:
        """The bytes that a byte-level vocabulary lacks, and so drops silently."""
        if not self._is_byte_level:
            return b""
        return bytes(byte for byte, char in enumerate(BYTE_ALPHABET) if self._markup.token_to_id(char) is None)

    @cached_property
    def _byte_lengths(self) -> np.ndarray:
        lengths = np.zeros(self.size, np.int64)
        for token, id_ in self._markup.get_vocab().items():
            lengths[id_] = len(token)
        for id_, added in self.added.items():
            lengths[id_] = 0 if added.special else len(added.content.encode())
        return lengths


def _with_role_tokens_special(definition: str, template: str) -> str:
    """The tokenizer definition with the template's `<|role|>` tokens marked as special.

    Some tokenizers, such as DeepSeek's, do not mark the tokens that open a turn, so that text could forge one.
    """
    parsed = json.loads(definition)
    unmarked = [token for token in parsed["added_tokens"] if not token["special"] and token["content"] in template]
    roles = [token for token in unmarked if re.fullmatch(r"<[|｜].+[|｜]>", token["content"])]
    for token in roles:
        token["special"] = True
    return json.dumps(parsed) if roles else definition
