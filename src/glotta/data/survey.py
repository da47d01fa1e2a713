"""Measures the start of a source and a base model for `glotta init`, with no template, token store or weights."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from glotta.console import counted, log
from glotta.errors import UserError, first_line
from glotta.recipe import Base, Kind, Source, Survey
from glotta.records import (
    SPEAKER_LABEL,
    BadRecord,
    BadRecordPolicy,
    Conversation,
    Document,
    Pair,
    Record,
    check_kind,
    read_records,
)
from glotta.runs import ModelFiles
from glotta.storage import read_json

MOST_RECORDS = 10_000
MOST_CHARACTERS = 4_000_000

_BYTES_PER_TOKEN = 2.5  # on the safe side for most scripts
# Generous guesses at what a chat template adds: a default system prompt, and markup around each message.
_TOKENS_PER_CONVERSATION = 48
_TOKENS_PER_MESSAGE = 12
_PIECE_CHARACTERS = 1 << 14  # a tokenizer needs a hundred times a text's size while it works


@dataclass
class Excerpt:
    """The first usable records of a source, each as its text and the number of tokens that go around it."""

    source: Source
    kind: Kind
    records: list[tuple[str, int]]
    bad: int
    share_read: float

    def survey(self, count_tokens: Callable[[str], int]) -> Survey:
        """Returns the records' lengths in tokens, with the facts that a starter recipe needs."""

        def length(text: str) -> int:
            return sum(count_tokens(text[at : at + _PIECE_CHARACTERS]) for at in range(0, len(text), _PIECE_CHARACTERS))

        lengths = sorted(length(text) + markup for text, markup in self.records)
        return Survey(self.source, self.kind, lengths, self.bad, self.share_read or 1)


def read_excerpt(source: Source) -> Excerpt:
    """Returns the start of a source, and reports its bad records. The first usable one decides the kind."""
    policy, room, share_read = BadRecordPolicy(skip=True), MOST_CHARACTERS, 0.0
    kind: Kind | None = None
    records = []

    def on_progress(share: float) -> None:
        nonlocal share_read
        share_read = share

    for record in policy.usable(islice(read_records(source, on_progress), MOST_RECORDS)):
        kind = kind or record.kind
        if isinstance(checked := _check_answers(check_kind(record, kind)), BadRecord):
            policy.handle(checked)
            continue
        text, markup = _flattened(record, room)
        records.append((text, markup))
        if (room := room - len(text)) <= 0:
            break  # perhaps inside a document, which the reader would count as read if it went on
    if not (kind and records):
        raise policy.nothing_usable(source.path)
    if policy.count:
        found, read = counted(policy.count, "bad record"), policy.count + len(records)
        log.warning("%s among the %s that were read. The recipe skips them.", found, f"{read:,}")
    return Excerpt(source, kind, records, policy.count, share_read)


def _check_answers(record: Record | BadRecord) -> Record | BadRecord:
    """Returns the record, or a bad record if it is a conversation with nothing to learn under any template."""
    if isinstance(record, Conversation):
        answers = (turn for turn in record.messages[1:] if turn["role"] == "assistant" or SPEAKER_LABEL in turn)
        if all(answer.get("weight") == 0 for answer in answers):
            return BadRecord(record.place, "it has no assistant turn to learn, with a prompt before it")
    return record


def _flattened(record: Record, room: int) -> tuple[str, int]:
    """Returns the record's text, or about `room` characters of a document, and the tokens that go around it."""
    if isinstance(record, Document):
        pieces = []
        for piece in record.pieces:
            pieces.append(piece)
            if (room := room - len(piece)) <= 0:
                break
        return "".join(pieces), 2
    if isinstance(record, Pair):
        messages = record.prompt + max(record.chosen, record.rejected, key=lambda answer: len(str(answer)))
    else:
        messages = record.messages
    parts = [record.tools, *(value for message in messages for key, value in message.items() if key != "input")]
    text = "\n".join(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts if part)
    return text, _TOKENS_PER_CONVERSATION + _TOKENS_PER_MESSAGE * len(messages)


def describe_base(files: ModelFiles, *, is_default: bool) -> Base:
    """Returns what a starter recipe needs to know of a model, from its config.json."""
    path = files.full_model.folder / "config.json"
    try:
        config = read_json(path)
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON: {first_line(error)}.", "Give another base.") from None
    text = config.get("text_config") or config
    context = text.get("max_position_embeddings") or text.get("n_positions") or text.get("max_seq_len")
    is_masked = any(name.endswith("ForMaskedLM") for name in config.get("architectures") or ())
    return Base(files.name, is_default, context, is_adapter=files.base is not None, is_masked=is_masked)


def token_counter(files: ModelFiles) -> Callable[[str], int]:
    """Returns a function that counts a text's tokens with the model's tokenizer, or else guesses them."""
    from tokenizers import Tokenizer  # not through transformers, which would import torch

    folder = files.folder if files.tokenizer_name == files.name else files.full_model.folder
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception:  # the Rust library raises a bare Exception
        log.warning("%s has no usable tokenizer.json, so lengths are guessed from the size of the text.", files.name)
        return guess_tokens
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def guess_tokens(text: str) -> int:
    return round(len(text.encode()) / _BYTES_PER_TOKEN)
