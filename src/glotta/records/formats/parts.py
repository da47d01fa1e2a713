"""Sorts a message's content into text, reasoning, tool calls and tool results."""

import json
from dataclasses import dataclass, field
from typing import Any

from glotta.records.formats import shapes
from glotta.records.formats.fields import Fault, Fields, as_text, check_nested, fields_of, take_first, unpacked
from glotta.records.formats.marks import Stretch, take_mark
from glotta.records.formats.tools import calls_of
from glotta.records.strings import plain_key, quoted
from glotta.records.types import Message

_MEDIA_TYPES = ("image", "image_url", "audio", "input_audio")


@dataclass
class Content:
    """What the content of one message holds, whether that is text or a list of typed parts."""

    stretches: list[Stretch] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    other_marks: set[bool] = field(default_factory=set)  # of the reasoning and the calls
    unused: Fields = field(default_factory=dict)  # the other keys of its parts

    @classmethod
    def of(cls, value: Any, name: str) -> "Content":
        content = cls()
        for part in value if isinstance(value, list) else [as_text(value, name, may_be_blank=True)]:
            content._add({"text": part} if isinstance(part, str) else fields_of(part, f"a part of {name}"), name)
        return content

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.stretches)

    @property
    def lines(self) -> str:
        """The text with each part on a line of its own, for parts that are separate blocks."""
        return "\n".join(text for text, _ in self.stretches)

    def add_reasoning(self, value: Any, name: str) -> None:
        body = Content.of(value, name)
        self.reasoning += [*body.reasoning, body.text]
        self.other_marks |= body.other_marks | {mark for _, mark in body.stretches if mark is not None}

    def _add(self, part: Fields, name: str) -> None:
        written = part.pop("type", "text" if "text" in part else next(iter(part), None))
        kind, mark, within = shapes.PARTS.get(plain_key(written)), take_mark(part, name), f"a part of {name}"
        if kind in ("reasoning", "call") and mark is not None:
            self.other_marks.add(mark)
        match kind:
            case "text":
                text = as_text(take_first(part, shapes.PART_BODY), within, may_be_blank=True)
                is_after_a_call = self.calls and self.text[-1:].strip() and text[:1].strip()
                self.stretches.append((f"\n{text}" if is_after_a_call else text, mark))
            case "reasoning":
                self.add_reasoning(take_first(part, shapes.PART_BODY) or "", within)
            case "call":
                self.calls += calls_of(take_first(part, ("value", plain_key(written))) or [part], within)
                part = {}
            case "result":
                self.results.append(_result(part, within))
                part = {}
            case "unreadable":
                part = {written: True}
            case _:
                raise Fault(f"{name} has a part of type {quoted(written)}, and only text can be trained on")
        self.unused |= {f"content.{key}": value for key, value in part.items() if value or value == 0}


def result_of(value: Any, name: str) -> Content:
    """Returns what a tool has answered. That may be any JSON, so only the usual types count as parts."""
    if isinstance(value, dict | list) and not _are_parts(value):
        check_nested(value, name)
        value = json.dumps(value, ensure_ascii=False)
    return Content.of(value, name)


def calls_in(content: Any, name: str) -> list[dict[str, Any]]:
    """Returns the calls that are the whole content of a message."""
    if not isinstance(calls := unpacked(content), dict | list):
        raise Fault(f"the function call in {name} is not valid JSON")
    return calls_of(calls, f'"tool_calls" in {name}')


def _result(part: Fields, name: str) -> Message:
    """Returns a part as a tool's message. Its other keys stay, as those of any message do."""
    body, called = take_first(part, shapes.PART_BODY), take_first(part, shapes.RESULT_ID)
    others = {key: value for key, value in part.items() if value}
    check_nested(others, name)
    result = others | {"role": "tool", "content": result_of("" if body in (None, []) else body, name).lines}
    return result if called is None else result | {"tool_call_id": called}


def _are_parts(value: Any) -> bool:
    types = (*(name for name, kind in shapes.PARTS.items() if kind == "text"), *_MEDIA_TYPES)
    return bool(value) and all(
        isinstance(part, dict) and (part.get("type") in types or (part.get("type") == "document" and "source" in part))
        for part in value
    )
