"""Parses preference pairs: one prompt, and a better and a worse answer to it."""

import os
import re
from collections.abc import Iterator

from glotta.records.formats import shapes
from glotta.records.formats.conversations import refuse_media, request, with_system_turn
from glotta.records.formats.fields import Fault, Fields, as_text, fields_of, unpacked
from glotta.records.formats.messages import as_messages, holds_messages
from glotta.records.formats.tools import drop_foreign_arguments, tools_of
from glotta.records.types import Message, Pair, Place

_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")  # the transcripts of Anthropic's HH-RLHF


def parse_pair(better: str, worse: str, fields: Fields, place: Place) -> Iterator[Pair]:
    refuse_media(fields)
    if isinstance(given := unpacked(fields.get("input")), dict) and "messages" in given:  # OpenAI's form
        fields = fields | {"input": ""} | fields_of(given, '"input"')
    sides, both = (better, worse), f'"{better}" and "{worse}"'
    key = next((key for key in shapes.PROMPT_OF_A_PAIR if key != better and fields.get(key) not in (None, "")), None)
    if key or any(holds_messages(fields.get(side)) for side in sides):
        chosen, rejected = (as_messages(fields.get(side), f'"{side}"', "assistant") for side in sides)
    else:
        chosen, rejected = _from_whole_texts(*(as_text(fields.get(side), f'"{side}"') for side in sides))
    if better in shapes.TURNS and len(rejected) == 1:  # it stands for the conversation's last answer
        rejected = chosen[:-1] + rejected
    drop_foreign_arguments(chosen + rejected, tools := tools_of(fields))
    if list(map(_unmarked, chosen[:-1])) != list(map(_unmarked, rejected[:-1])):
        raise Fault(f"{both} differ before their last message")
    if chosen[-1]["role"] != "assistant" or rejected[-1]["role"] != "assistant":
        raise Fault(f"{both} must each end with an assistant message")
    if _trimmed(chosen[-1]) == _trimmed(rejected[-1]):
        raise Fault(f"{both} are the same answer")
    prompt = _joined(request(key, fields) if key else [], chosen[:-1])
    if not prompt:
        raise Fault("the pair has no prompt")
    if prompt[-1]["role"] == "assistant":
        raise Fault("the prompt ends with an assistant turn, so the answers answer nothing")
    drop_foreign_arguments(prompt, tools)
    yield Pair(place, with_system_turn(prompt, fields), chosen[-1:], [_unmarked(rejected[-1])], tools)


def _joined(stated: list[Message], shared: list[Message]) -> list[Message]:
    """Returns the prompt once, though many data sets state it and also repeat it at the start of both answers."""
    questions = [_trimmed(message) for message in stated if message["role"] == "user"]
    if not questions or questions[-1] not in map(_trimmed, shared):
        return stated + shared
    return shared if shared[0]["role"] == "system" else [turn for turn in stated if turn["role"] == "system"] + shared


def _trimmed(message: Message) -> Message:
    return _unmarked(message) | {"content": message["content"].strip()}


def _unmarked(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "weight"}


def _from_whole_texts(chosen: str, rejected: str) -> tuple[list[Message], list[Message]]:
    """Returns two conversations from two texts that each begin with the prompt."""
    if chosen.strip() == rejected.strip():
        raise Fault('"chosen" and "rejected" are the same answer')
    if _SPEAKER.match(chosen) and _SPEAKER.match(rejected):
        return _transcript(chosen, '"chosen"'), _transcript(rejected, '"rejected"')
    shared = os.path.commonprefix([chosen, rejected])  # noqa: RUF071 - by character, as text needs
    # Back to the start of a word, unless the script has no spaces.
    start = max(shared.rfind(" "), shared.rfind("\n")) + 1 or (0 if shared.isascii() else len(shared))
    if not (question := shared[:start].rstrip()):
        raise Fault("the pair has no prompt")
    asked = [{"role": "user", "content": question}]
    return (
        asked + as_messages(chosen[start:], '"chosen" after the prompt', "assistant"),
        asked + as_messages(rejected[start:], '"rejected" after the prompt', "assistant"),
    )


def _transcript(text: str, name: str) -> list[Message]:
    _, *parts = _SPEAKER.split(text)
    return [
        {"role": shapes.ROLES[speaker.lower()], "content": as_text(said, f"a turn in {name}")}
        for speaker, said in zip(parts[::2], parts[1::2], strict=True)
    ]
