"""Reads what a record says about which of its turns, or which parts of a turn, are to be learned."""

from typing import Any

from glotta.records.formats import shapes
from glotta.records.formats.fields import Fault, Fields, as_list, fields_of
from glotta.records.strings import quoted
from glotta.records.types import STRETCHES, Message

Stretch = tuple[str, bool | None]  # some of a message's content, and whether it is learned, if the record says

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def as_switch(value: Any) -> bool | None:
    """Returns what a boolean, 0 or 1 says, also one that a table has stored as text. Any other value gives None."""
    return _WORDS.get(str(value).strip().lower().removesuffix(".0"))


def verdict(key: str, value: Any) -> bool | None:
    """Returns whether this value under one of `shapes.VERDICT` says to learn, or None if it is of another sort."""
    is_boolean = str(value).strip().lower() in ("true", "false")
    return as_switch(value) if is_boolean or key != shapes.LEARN_IF_BOOLEAN else None


def key_against(fields: Fields) -> str | None:
    """Returns the key by which a record says that it is not to be learned, if it has one."""
    return next((key for key in shapes.VERDICT if verdict(key, fields.get(key)) is False), None)


def take_mark(fields: Fields, name: str) -> bool | None:
    """Removes the keys that say whether this is learned, and returns what they say, or None if there are none."""
    given = {key: fields.pop(key) for key in shapes.LEARN if key in fields}
    said = {key: _required_switch(value, key, name) == shapes.LEARN[key] for key, value in given.items() if value != ""}
    if (label := verdict(shapes.LEARN_IF_BOOLEAN, fields.get(shapes.LEARN_IF_BOOLEAN))) is not None:
        said[shapes.LEARN_IF_BOOLEAN] = label
        del fields[shapes.LEARN_IF_BOOLEAN]
    if len(set(said.values())) > 1:
        raise Fault(f"{' and '.join(map(quoted, said))} in {name} disagree on whether it is learned")
    return next(iter(said.values()), None)


def take_offsets(fields: Fields, keys: tuple[str, ...], content: str, name: str) -> list[Stretch] | None:
    """Removes a list of marked character ranges, and returns `content` cut by it. The rest is not learned."""
    key = next((key for key in keys if key in fields), None)
    if not key or not (ranges := as_list(fields.pop(key), name := f'"{key}" in {name}')):
        return None
    stretches: list[Stretch] = []
    position = 0
    for item in (fields_of(item, f"an item of {name}") for item in ranges):
        first, last = item.get("begin_offset"), item.get("end_offset")
        if not (isinstance(first, int) and isinstance(last, int) and position <= first <= min(last, len(content))):
            raise Fault(f'{name} needs each "begin_offset" and "end_offset" in order, and inside the content')
        stretches += [(content[position:first], False), (content[first : last + 1], take_mark(item, name) is not False)]
        position = last + 1
    return [*stretches, (content[position:], False)]


def marked(role: str, whole: bool | None, stretches: list[Stretch]) -> Message:
    """Returns the keys of a message that is marked as a `whole`, or in some of its `stretches`."""
    is_answer = role == "assistant"
    learns_a_question = bool(whole) and not is_answer
    if all(mark is None for _, mark in stretches) and not learns_a_question:
        return {} if whole is None else {"weight": int(whole)}
    usual = is_answer if whole is None else whole
    decided = [(text, usual if mark is None else mark) for text, mark in stretches if text]
    learned = {mark for text, mark in decided if text.strip()}
    if True not in learned:
        return {"weight": 0}
    return {} if learned == {True} and is_answer else {STRETCHES: list(map(list, decided))}


def _required_switch(value: Any, key: str, name: str) -> bool:
    if (switch := as_switch(value)) is None:
        raise Fault(f'"{key}" in {name} is {quoted(value)}, not 0 or 1, or true or false')
    return switch
