"""Parses turns, in OpenAI's or ShareGPT's spelling, into the messages that chat templates take."""

import json
from typing import Any

from glotta.records.formats.fields import Fault, as_list, as_text, check_nested, fields_of, unpacked
from glotta.records.formats.tools import calls_of
from glotta.records.strings import is_blank, plain_key, quoted
from glotta.records.types import Message

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "bot", "gpt", "chatgpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "ipython"), "tool"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")


def messages_of(value: Any, name: str) -> list[Message]:
    within = "" if name in ('"messages"', '"conversations"') else f" of {name}"
    return [_message(turn, f"message {number}{within}") for number, turn in enumerate(as_list(value, name), start=1)]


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


def _message(turn: Any, name: str) -> Message:
    rest = fields_of(unpacked(turn), name)
    role_key = "from" if "from" in rest and "role" not in rest else "role"
    content_key = "value" if "content" not in rest and (role_key == "from" or "value" in rest) else "content"
    written_role = as_text(rest.pop(role_key, None), f'"{role_key}" in {name}')
    if not (role := ROLES.get(plain_key(written_role))):
        raise Fault(f"role {quoted(written_role)} is not one of system, user, assistant, tool")
    content, calls = rest.pop(content_key, None), rest.pop("tool_calls", None) or rest.pop("function_call", None)
    if plain_key(written_role) == "function_call":
        if not isinstance(calls := unpacked(content), dict | list):
            raise Fault(f"the function call in {name} is not valid JSON")
        content = None
    # Templates test whether the key is there, and would write out an empty list of calls.
    if calls := calls_of(calls, f'"tool_calls" in {name}'):
        if role != "assistant":
            raise Fault(f"{name} calls a tool, which only the assistant can")
        rest["tool_calls"] = calls
    if "weight" in rest:
        if rest["weight"] not in (0, 1):
            raise Fault(f'"weight" in {name} is {quoted(rest["weight"])}, not 0 or 1')
        rest["weight"] = int(rest["weight"])
    check_nested(rest, name)
    if "reasoning_content" in rest:
        reasoning = as_text(rest.pop("reasoning_content"), f'"reasoning_content" in {name}', may_be_blank=True)
        rest |= {} if is_blank(reasoning) else {"reasoning_content": reasoning}
    text = "" if content is None and calls else _text(content, role, f'"{content_key}" in {name}')
    text = as_text(text, f'"{content_key}" in {name}', may_be_blank=role != "assistant" or bool(calls))
    return {"role": role, "content": text, **rest}


def _text(content: Any, role: str, name: str) -> Any:
    if role == "tool" and isinstance(content, dict | list) and not _are_parts(content):
        check_nested(content, name)
        return json.dumps(content, ensure_ascii=False)
    return "".join(_part_text(part, name) for part in content) if isinstance(content, list) else content


def _are_parts(content: Any) -> bool:
    """Whether this is a list of content parts. Only the usual types count, since a tool's result may be any JSON."""
    types = (*_TEXT_PARTS, "image", "image_url", "audio", "input_audio")
    return bool(content) and all(isinstance(part, dict) and part.get("type") in types for part in content)


def _part_text(part: Any, name: str) -> str:
    if isinstance(part, str):
        return part
    fields = fields_of(part, f"a part of {name}")
    if (kind := fields.get("type", "text" if "text" in fields else next(iter(fields), None))) not in _TEXT_PARTS:
        raise Fault(f"{name} has a part of type {quoted(kind)}, and only text can be trained on")
    return as_text(fields.get("text"), f"a part of {name}", may_be_blank=True)
