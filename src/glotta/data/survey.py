"""A quick look at the start of a source, with no template and no token store."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from glotta.console import counted, log
from glotta.errors import UserError
from glotta.recipe import Kind, Source, Survey
from glotta.records import SPEAKER_LABEL, BadRecord, Conversation, Document, Pair, Record, read_records

MOST_RECORDS = 10_000
MOST_CHARACTERS = 4_000_000

_KINDS: dict[type, Kind] = {Document: "document", Conversation: "conversation", Pair: "pair"}
_LISTED = 10
# Generous guesses at what a chat template adds: a default system prompt, and markup around each message.
_TOKENS_PER_CONVERSATION = 48
_TOKENS_PER_MESSAGE = 12
_PIECE_CHARACTERS = 1 << 14  # a tokenizer needs a hundred times a text's size while it works


@dataclass
class Excerpt:
    """The first records of a source, each as its text and the tokens that go around it."""

    path: str
    kind: Kind | None = None
    records: list[tuple[str, int]] = field(default_factory=list)
    bad: list[BadRecord] = field(default_factory=list)
    share_read: float = 0.0

    def survey(self, count_tokens: Callable[[str], int]) -> Survey:
        def length(text: str) -> int:
            return sum(count_tokens(text[at : at + _PIECE_CHARACTERS]) for at in range(0, len(text), _PIECE_CHARACTERS))

        assert self.kind
        lengths = sorted(length(text) + markup for text, markup in self.records)
        return Survey(self.path, self.kind, lengths, len(self.bad), self.share_read or 1)


def read_excerpt(source: Source) -> Excerpt:
    """Reports the bad records among them. As in training, the first usable one decides the source's kind."""
    excerpt, room = Excerpt(source.path), MOST_CHARACTERS

    def on_progress(share: float) -> None:
        excerpt.share_read = share

    for record in read_records(source, on_progress):
        if len(excerpt.records) + len(excerpt.bad) >= MOST_RECORDS:
            break
        if isinstance(record, BadRecord):
            excerpt.bad.append(record)
            continue
        excerpt.kind = excerpt.kind or _KINDS[type(record)]
        if cause := _why_unusable(record, excerpt.kind):
            excerpt.bad.append(BadRecord(record.place, cause))
            continue
        text, markup = _flattened(record, room)
        excerpt.records.append((text, markup))
        if (room := room - len(text)) <= 0:
            break  # perhaps inside a document, which the reader would count as read if it went on
    _report(excerpt)
    return excerpt


def _why_unusable(record: Record, kind: Kind) -> str | None:
    """What training would refuse in a record that is well formed, under any template."""
    if (found := _KINDS[type(record)]) != kind and (found, kind) != ("pair", "conversation"):
        return f"a {found} in a source of {kind}s"
    if isinstance(record, Conversation):
        answers = (turn for turn in record.messages[1:] if turn["role"] == "assistant" or SPEAKER_LABEL in turn)
        if all(answer.get("weight") == 0 for answer in answers):
            return "it has no assistant turn to learn, with a prompt before it"
    return None


def _flattened(record: Record, room: int) -> tuple[str, int]:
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


def _report(excerpt: Excerpt) -> None:
    if not excerpt.records:
        first = f" The first: {excerpt.bad[0]}" if excerpt.bad else ""
        raise UserError(f"{excerpt.path} has no usable record.{first}", "Give a source with data in it.")
    if excerpt.bad:
        found, read = counted(len(excerpt.bad), "bad record"), len(excerpt.bad) + len(excerpt.records)
        log.warning("%s among the %s that were read. The recipe skips them.", found, f"{read:,}")
    for record in excerpt.bad[:_LISTED]:
        log.info("  %s", record)
    if len(excerpt.bad) > _LISTED:
        log.info("  and %s more", f"{len(excerpt.bad) - _LISTED:,}")
