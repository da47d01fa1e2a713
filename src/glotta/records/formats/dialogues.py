"""Parses dialogues among named speakers: an array of {"instruction": speaker, "prompt": text}."""

from typing import Any

from glotta.records.formats.fields import Fault, as_text, fields_of
from glotta.records.formats.shapes import ROLES
from glotta.records.strings import plain_key
from glotta.records.types import SPEAKER_LABEL, Conversation, Message, Place

_TURN_KEYS = {"instruction", "prompt"}
_ANSWER_KEYS = {"output", "response", "completion", "chosen", "instances"}


def is_dialogue(value: Any) -> bool:
    """Whether this is an array of turns, rather than of records."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    keys = {plain_key(key) for key in value[0]}
    return keys >= _TURN_KEYS and not keys & _ANSWER_KEYS


def parse_dialogue(turns: list[Any], place: Place) -> Conversation:
    if len(turns) < 2:
        raise Fault("a dialogue needs at least two turns")
    messages: list[Message] = []
    for number, turn in enumerate(turns, start=1):
        fields = fields_of(turn, f"turn {number}")
        speaker = as_text(fields.get("instruction"), f'"instruction" in turn {number}', may_be_blank=True).strip()
        text = as_text(fields.get("prompt"), f'"prompt" in turn {number}')
        if (role := ROLES.get(speaker.lower())) in ("system", "user", "assistant"):
            label = ""
        else:
            role, label = "assistant" if messages and messages[-1]["role"] == "user" else "user", _label(speaker)
        messages.append({"role": role, "content": label + text, SPEAKER_LABEL: label})
    return Conversation(place, messages)


def _label(speaker: str) -> str:
    if not speaker or speaker.endswith("："):  # a full-width colon brings its own space
        return speaker
    return f"{speaker.removesuffix(':')}: "
