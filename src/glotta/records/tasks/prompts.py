"""Reads prompts to be answered: requests or conversations, without any answer that they end in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from glotta.console import listed
from glotta.recipe import Source
from glotta.records.bad_records import BadRecordPolicy
from glotta.records.formats import shapes
from glotta.records.formats.columns import named_fields
from glotta.records.formats.conversations import refuse_media, request, with_system_turn
from glotta.records.formats.fields import Fault, Fields, as_list, as_object, fields_of, is_null, unpacked
from glotta.records.formats.messages import messages_of
from glotta.records.formats.registry import KNOWN_KEYS, is_namesake
from glotta.records.formats.tools import drop_foreign_arguments, tools_of
from glotta.records.reading import read_rows
from glotta.records.strings import is_blank, plain_key, quoted
from glotta.records.types import BadRecord, Document, Message, Place, Row

ANSWER_KEY = "generated"  # no format uses it, so a record's own answer can stand beside it

_TURNS = (*shapes.TURNS, *shapes.OTHER_TURNS)
_USUAL = (*shapes.TURNS, *dict(shapes.EXCHANGES), "text")
_PROMPT_KEYS = tuple(dict.fromkeys((*_USUAL, *shapes.OTHER_TURNS, *dict(shapes.OTHER_EXCHANGES))))
_RIVALS = set(_PROMPT_KEYS).difference(shapes.BELOW_A_REQUEST)  # which yield to a column that the user names


@dataclass(frozen=True, slots=True)
class Prompt:
    """The messages to answer, and the stored record that the answer is added to."""

    place: Place
    record: dict[str, Any]
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None


def read_prompts(source: Source) -> list[Prompt]:
    """Returns a prompt for each record, or for each line of a text file. A bad record always ends the job."""
    policy = BadRecordPolicy(skip=False, alternative="remove it")
    if not (prompts := list(policy.usable(stream_prompts(source)))):
        raise policy.nothing_usable(source.path, "prompts")
    return prompts


def stream_prompts(source: Source) -> Iterator[Prompt | BadRecord]:
    for item in read_rows(source, KNOWN_KEYS):
        try:
            if isinstance(item, BadRecord):
                yield item
            else:
                yield from _lines(item) if isinstance(item, Document) else _prompts(item, source)
        except Fault as fault:
            yield BadRecord(item.place, str(fault))


def _lines(document: Document) -> Iterator[Prompt]:
    for number, line in enumerate("".join(document.pieces).split("\n"), start=1):
        if not is_blank(line):
            yield Prompt(Place(document.place.file, number), {"prompt": line}, [{"role": "user", "content": line}])


def _prompts(row: Row, source: Source) -> Iterator[Prompt]:
    record = {key: None if is_null(value) else value for key, value in as_object(row.value, "the record").items()}
    if ANSWER_KEY in record:
        raise Fault(f'the record already has "{ANSWER_KEY}", the key that its answer would take')
    fields = named_fields(record, source)
    if named := {plain_key(key) for key in source.columns or ()} & _RIVALS:
        fields = {key: value for key, value in fields.items() if key in named or key not in _RIVALS}
    if not (instances := as_list(fields.get("instances", []), '"instances"')):
        yield _prompt(row.place, record, fields)
    for instance in instances:  # each has an input of its own, and so gets a line of its own
        alone = {key: [instance] if plain_key(key) == "instances" else value for key, value in record.items()}
        yield _prompt(row.place, alone, fields | fields_of(unpacked(instance), "an instance"))


def _prompt(place: Place, record: dict[str, Any], fields: Fields) -> Prompt:
    refuse_media(fields)
    key = next((key for key in _PROMPT_KEYS if key in fields and not is_namesake(key, fields[key])), None)
    if key is None:
        needed, found = (listed(map(quoted, keys), 30) for keys in (_USUAL, fields))
        raise Fault(f"the record needs one of {needed}, and has {found or 'nothing'} (see --columns)")
    messages = messages_of(fields[key], f'"{key}"') if key in _TURNS else request(key, fields)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages or messages[-1]["role"] == "system":
        raise Fault("the conversation does not end in a question to answer")
    drop_foreign_arguments(messages, tools := tools_of(fields))
    return Prompt(place, record, with_system_turn(messages, fields), tools)
