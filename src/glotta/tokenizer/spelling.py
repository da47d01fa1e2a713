"""Mapping tokens to the bytes that they stand for, so that vocabularies of any kind can be compared."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from glotta.tokenizer.pipeline import BYTE_ALPHABET, BYTE_TOKENS, SPACE, is_byte_level, is_plain_bpe, pipeline_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_BYTE_OF = {symbol: byte for symbols in (BYTE_ALPHABET, BYTE_TOKENS) for byte, symbol in enumerate(symbols)}
_ROLES = ("pad", "unk", "mask", "cls", "sep", "bos", "eos")  # of a token that has several, the last counts


class Spelling:
    """Converts between one tokenizer's tokens and the bytes that they stand for."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        pipeline, self._backend = pipeline_of(tokenizer), tokenizer.backend_tokenizer
        self._is_byte_level, self._is_plain_bpe = is_byte_level(pipeline), is_plain_bpe(pipeline)
        self._prefix = pipeline["model"].get("continuing_subword_prefix")
        self._suffix = pipeline["model"].get("end_of_word_suffix")
        self._added = tokenizer.get_added_vocab()
        self._unknown_id = tokenizer.unk_token_id

    def of(self, token: str) -> bytes:
        """The bytes that `token` stands for. A token that begins a word begins with a space."""
        if token in self._added:
            return token.encode()
        if self._prefix:
            token = token.removeprefix(self._prefix) if token.startswith(self._prefix) else f" {token}"
        if self._suffix:
            token = token.replace(self._suffix, " ")
        if self._is_byte_level:
            return b"".join(bytes([_BYTE_OF[char]]) if char in _BYTE_OF else char.encode() for char in token)
        return bytes([_BYTE_OF[token]]) if len(token) > 1 and token in _BYTE_OF else token.replace(SPACE, " ").encode()

    def ids_for(self, text: bytes) -> list[int]:
        """The tokens that spell `text`, which may begin or end inside a word or a character. There may be none."""
        if text in self._ids:
            return [self._ids[text]]
        if self._is_plain_bpe and self._is_byte_level:
            ids = [token.id for token in self._backend.model.tokenize("".join(BYTE_ALPHABET[byte] for byte in text))]
        elif (decoded := text.decode(errors="ignore")).encode() != text:
            ids = [self._ids[bytes([byte])] for byte in text if bytes([byte]) in self._ids]
        elif self._is_plain_bpe:
            ids = [token.id for token in self._backend.model.tokenize(decoded.replace(" ", SPACE))]
        else:
            ids = self._backend.encode(decoded, add_special_tokens=False).ids
        return [id_ for id_ in ids if id_ != self._unknown_id]

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        """The token id for each byte string. Where a character and a byte token are the same, the character wins."""
        tokens = sorted(self._backend.get_vocab().items(), key=lambda entry: (entry[0] not in BYTE_TOKENS, -entry[1]))
        return {self.of(token): id_ for token, id_ in tokens}


@dataclass(frozen=True)
class Respelling:
    """How the tokens of a new vocabulary map to those of an old one."""

    pieces: dict[int, list[int]]  # for each id whose meaning is not what it was: the old tokens that spell it
    new_ids: frozenset[int]  # those of them that the old vocabulary has under no id
    old_size: int
    size: int
    replaces: bool  # or else it only adds to the old one, give or take a few tokens


def respell(old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase) -> Respelling:
    """Map each id that is new or changed in `new` to the tokens of `old` that spell the same bytes."""
    before, after, old_ids, new_ids = Spelling(old), Spelling(new), old.get_vocab(), new.get_vocab()
    old_tokens = {id_: token for token, id_ in old_ids.items()}
    roles = ((getattr(new, f"{role}_token"), getattr(old, f"{role}_token_id")) for role in _ROLES)
    counterparts, specials = {token: id_ for token, id_ in roles if id_ is not None}, new.get_added_vocab()
    pieces, unknown = {}, set()
    for token, id_ in new_ids.items():
        text = after.of(token)
        if token in old_ids and before.of(token) == text:
            if old_ids[token] != id_:
                pieces[id_] = [old_ids[token]]
        elif token in counterparts:
            pieces[id_] = [counterparts[token]]
            unknown.add(id_)
        else:
            # The letters in the name of a special token say nothing about its use.
            pieces[id_] = [] if token in specials and new.added_tokens_decoder[id_].special else before.ids_for(text)
            if [before.of(old_tokens[piece]) for piece in pieces[id_]] != [text]:
                unknown.add(id_)
    moved = sum(id_ in old_tokens for id_ in pieces) + len(old_tokens.keys() - set(new_ids.values()))
    sizes = max(old_tokens) + 1, max(new_ids.values()) + 1
    return Respelling(pieces, frozenset(unknown), *sizes, replaces=moved > len(old_tokens) / 20)
