"""Parses turns, in any spelling that `shapes` lists, into the messages that chat templates take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from glotta.records.formats import shapes
from glotta.records.formats.fields import (
    Fault,
    Fields,
    as_list,
    as_text,
    check_nested,
    fields_of,
    take_first,
    unpacked,
)
from glotta.records.formats.marks import as_switch, marked, take_mark, take_offsets
from glotta.records.formats.parts import Content, calls_in, result_of
from glotta.records.formats.tools import calls_of
from glotta.records.strings import is_blank, plain_key, quoted
from glotta.records.types import STRETCHES, Message


class _Item(NamedTuple):
    """A message, or a piece of an assistant's turn that some shapes store apart."""

    message: Message
    name: str  # of its content, for an error
    joins_previous: bool = False
    joins_next: bool = False


def messages_of(value: Any, name: str) -> list[Message]:
    within = "" if name in ('"messages"', '"conversations"') else f" of {name}"
    items: list[_Item] = []
    for number, turn in enumerate(as_list(value, name), start=1):
        for item in _items(fields_of(unpacked(turn), label := f"message {number}{within}"), label):
            items.append(_joined(items.pop(), item) if items and _belong_together(items[-1], item) else item)
    for message, label, *_ in items:
        if message["role"] == "assistant" and "tool_calls" not in message:
            as_text(message["content"], label)
    return [item.message for item in items]


def as_messages(value: Any, name: str, role: str) -> list[Message]:
    """Returns the messages in a field that holds several, one, or just the text that `role` says."""
    if holds_messages(value):
        return messages_of([value] if isinstance(value, dict) else value, name)
    return [{"role": role, "content": as_text(value, name)}]


def holds_messages(value: Any) -> bool:
    """Whether a field holds messages. Text does only if it spells a list of them: other JSON is someone's answer."""
    if not isinstance(value, str):
        return isinstance(value, dict) or (isinstance(value, list) and bool(value))
    turns = unpacked(value) if value.startswith("[") else None
    return isinstance(turns, list) and bool(turns) and all(map(_is_turn, turns))


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and (value.keys() >= {"role", "content"} or value.keys() >= {"from", "value"})


def _items(turn: Fields, name: str) -> Iterator[_Item]:
    """Yields what one element of a list of turns holds: a message, a whole round, or a typed item."""
    exchanges = (*shapes.EXCHANGES, *shapes.OTHER_EXCHANGES)
    if not turn.keys().isdisjoint(shapes.ROLE):
        yield from _message({key: value for key, value in turn.items() if (key, value) != ("type", "message")}, name)
    elif exchange := next((keys for keys in exchanges if turn.keys() >= set(keys)), None):
        roles = dict.fromkeys(shapes.SYSTEM, "system") | dict(zip(exchange, ("user", "assistant"), strict=True))
        for key, role in roles.items():
            if (said := turn.pop(key, "")) != "" or role != "system":
                yield from _message((turn if role == "assistant" else {}) | {"role": role, "content": said}, name)
    elif kind := shapes.PARTS.get(plain_key(turn.get("type"))):
        for item in _message({"role": "user" if kind == "result" else "assistant", "content": [turn]}, name):
            yield item._replace(joins_previous=kind == "call", joins_next=kind == "reasoning")
    else:
        raise Fault(f'"role" in {name} is missing or null')


def _message(rest: Fields, name: str) -> Iterator[_Item]:
    """Yields a message, after any tool results that are parts of it. Unknown keys stay, for the template to use."""
    written_role = as_text(take_first(rest, shapes.ROLE), f'"role" in {name}')
    spelled = plain_key(written_role)
    if not (role := "assistant" if spelled in shapes.CALLING_ROLES else shapes.ROLES.get(spelled)):
        raise Fault(f"role {quoted(written_role)} is not one of system, user, assistant, tool")
    label = f'"{next((key for key in shapes.CONTENT if key in rest), "content")}" in {name}'
    content = _take_content(rest, spelled, role, name, label)
    if content.calls and role != "assistant":
        raise Fault(f"{name} calls a tool, which only the assistant can")
    yield from (_Item(result, label) for result in content.results)
    if content.results and is_blank(content.text) and role != "assistant":
        return
    message = {"role": role, "content": content.text} | _take_marks(rest, role, content, name) | rest | content.unused
    # Templates test whether a key is there, and would write out an empty list of calls.
    if content.calls:
        message["tool_calls"] = content.calls
    if reasoning := "\n\n".join(text for text in dict.fromkeys(content.reasoning) if not is_blank(text)):
        message["reasoning_content"] = reasoning
    check_nested(message, name)
    yield _Item(message, label, joins_previous=shapes.CALLING_ROLES.get(spelled, False))


def _take_content(rest: Fields, spelled_role: str, role: str, name: str, label: str) -> Content:
    """Removes a message's content, calls and reasoning from `rest`, and returns them."""
    value = take_first(rest, shapes.CONTENT)
    calls = [call for key in shapes.CALLS for call in calls_of(rest.pop(key, None), f'"tool_calls" in {name}')]
    if spelled_role in shapes.CALLING_ROLES:
        value, calls = None, calls or calls_in(value, name)
    elif value is None and role == "assistant":
        value = rest.pop("refusal", None)
    if role == "tool":
        value = result_of(value, label).text
    content = Content() if value is None and calls else Content.of(value, label)
    content.calls += [call for call in calls if call not in content.calls]
    for key in shapes.REASONING if role == "assistant" else ():
        # Under the other names, a value may be a setting. Templates read this one whatever it is.
        if isinstance(rest.get(key), str | list) or (key == "reasoning_content" and key in rest):
            content.add_reasoning(rest.pop(key), f'"{key}" in {name}')
    ranges = take_offsets(rest, shapes.LEARN_REASONING_BY_OFFSETS, "".join(content.reasoning), name) or []
    content.other_marks |= {bool(mark) for text, mark in ranges if text.strip()}
    return content


def _take_marks(rest: Fields, role: str, content: Content, name: str) -> Message:
    """Removes what says whether a message is learned from `rest`, and returns it in glotta's own keys."""
    if role != "assistant" and as_switch(rest.get("weight")):  # OpenAI's default, which is only for answers
        del rest["weight"]
    whole = take_mark(rest, name)
    stretches = take_offsets(rest, shapes.LEARN_BY_OFFSETS, content.text, name) or content.stretches
    if whole is None and len(content.other_marks) == 1 and is_blank(content.text):
        (whole,) = content.other_marks
    keys = marked(role, whole, stretches)
    if content.other_marks - {keys.get("weight") != 0}:
        raise Fault(f"{name} marks its reasoning or a call unlike its text, and only text can be left out on its own")
    return keys


def _belong_together(earlier: _Item, later: _Item) -> bool:
    first, second = earlier.message, later.message
    if not first["role"] == second["role"] == "assistant":
        return False
    if earlier.joins_next and "weight" not in first:  # unmarked reasoning is learned as what it leads to is
        return True
    are_alike = first.get("weight", 1) == second.get("weight", 1)
    return are_alike and (earlier.joins_next or later.joins_previous) and STRETCHES not in second


def _joined(earlier: _Item, later: _Item) -> _Item:
    first, second = earlier.message, later.message
    message = first | second | {"content": first["content"] + second["content"]}
    if "tool_calls" in first and "tool_calls" in second:
        message["tool_calls"] = first["tool_calls"] + second["tool_calls"]
    if "reasoning_content" in first and "reasoning_content" in second:
        message["reasoning_content"] = f"{first['reasoning_content']}\n\n{second['reasoning_content']}"
    return later._replace(message=message)
