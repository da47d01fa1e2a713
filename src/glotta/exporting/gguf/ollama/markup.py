"""What a chat template writes between the parts of a conversation, found by rendering conversations of marks.

A part is one message's text, or one tool call. Nearly every template writes the same between any two parts of the same
kinds, so a table of those steps stands for it. A step that is seen to vary shows that it does not.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from glotta.records import Message
from glotta.tokenizer import ChatFormat, TemplateRefusal, Tools

TOOL_LIST = "\0"  # stands for the tools' definitions in a step's text

# A letter for each message: system, user, assistant, tool result, a call, two calls, and text with a call.
_CHATS = ("u", "su", "uau", "suauau", "ua", "sua", "uaua")
_TOOL_USES = ("uct", "suCtt", "uxt", "uctct", "uctxt", "ucta", "uctau", "uxtctxtauct")
_ODD_CHATS = ("au", "sau", "auau", "a", "sa", "uasu", "usau", "uas")
_ODD_TOOL_USES = ("uctu", "ucu", "uc")
_MARK = "Glotta"
_ROLES = {"s": "system", "u": "user", "t": "tool"}


class Step(NamedTuple):
    """The place between two parts. A kind is a role, "call", or one of the following.

    "start" is before the first part, and "prompt" after the last. "prefill" is a last message of the assistant's, which
    the model is to continue. "aside" is a system message that is not the first.
    """

    previous: str
    next: str
    is_latest: bool = False  # of the assistant's parts: whether no user's message follows


@dataclass(frozen=True)
class CallForm:
    """How a call goes on after its name: with its arguments as a JSON object, or with each spelled out."""

    opening: str
    key_to_value: str | None = None  # None for JSON
    between: str = ""

    def spell(self, name: str, arguments: dict[str, str]) -> str:
        if self.key_to_value is None:
            return name + self.opening + json.dumps(arguments)
        return name + self.opening + self.between.join(key + self.key_to_value + arguments[key] for key in arguments)


@dataclass
class Table:
    steps: dict[Step, str] = field(default_factory=dict)
    misfits: list[str] = field(default_factory=list)  # the conversations that `steps` would write otherwise

    def add(self, letters: str, text: str, form: CallForm | None = None) -> None:
        """Note what a conversation's `text` has before each of its parts, and after the last."""
        steps, parts = _steps_and_parts(_conversation(letters), form)
        gaps = _around(text, parts)
        found = zip(steps, gaps or [], strict=False)  # a prefill has no step after it
        if [step for step, gap in found if self.steps.setdefault(step, gap) != gap] or not gaps:
            self.misfits.append(letters)

    def first_misfit(self) -> str | None:
        """The roles of a conversation that the table gets wrong, if there is one."""
        return ", ".join(each["role"] for each in _conversation(self.misfits[0])) if self.misfits else None


@dataclass(frozen=True)
class ToolMarkup:
    steps: dict[Step, str]  # of a conversation that has tools
    between_tools: str
    call: CallForm


@dataclass(frozen=True)
class Markup:
    """Reads a chat template. `added_bos` is what the GGUF puts before each prompt by itself, if anything."""

    chat: ChatFormat
    added_bos: str

    def plain(self) -> Table:
        """The steps of conversations without tools."""
        table = Table()
        for letters in _CHATS + _ODD_CHATS:
            if text := self._render(_conversation(letters)):
                table.add(letters, text)
        return table

    def lists_tools(self) -> bool:
        return _TOOLS[0]["function"]["name"] in self._render(_conversation("u"), _TOOLS)

    def with_tools(self) -> ToolMarkup | None:
        """None unless the tools are listed as JSON, and ordinary conversations with them fit a table."""
        definitions = [json.dumps(tool) for tool in _TOOLS]
        listing, call = _around(self._render(_conversation("u"), _TOOLS), definitions), self._call_form()
        if listing is None or call is None:
            return None
        table = Table()
        for letters in _CHATS + _TOOL_USES + _ODD_CHATS + _ODD_TOOL_USES:
            if text := self._render(_conversation(letters), _TOOLS):
                table.add(letters, text.replace(listing[1].join(definitions), TOOL_LIST), call)
        fits = set(table.misfits).isdisjoint(_CHATS + _TOOL_USES)
        has_strays = any(_MARK in text for text in table.steps.values())
        return ToolMarkup(table.steps, listing[1], call) if fits and not has_strays else None

    def trimmed_roles(self) -> list[str]:
        """The roles from whose text the template strips white space."""

        def is_trimmed(role: str, letters: str, tools: Tools = None) -> bool:
            bare = _conversation(letters)
            padded = [each | {"content": f" {each['content']} "} if each["role"] == role else each for each in bare]
            return self._render(padded, tools) == self._render(bare, tools) != ""

        trials = (("system", "su"), ("user", "u"), ("assistant", "uau"))
        roles = [role for role, letters in trials if is_trimmed(role, letters)]
        return [*roles, "tool"] if self.lists_tools() and is_trimmed("tool", "uct", _TOOLS) else roles

    def _call_form(self) -> CallForm | None:
        messages = _conversation("uct")
        text, call = self._render(messages, _TOOLS), messages[1]["tool_calls"][0]["function"]
        if gaps := _around(text, [call["name"], json.dumps(call["arguments"])]):
            return CallForm(gaps[1])
        gaps = _around(text, [call["name"], *(word for item in call["arguments"].items() for word in item)])
        return CallForm(*gaps[1:4]) if gaps else None

    def _render(self, messages: list[Message], tools: Tools = None) -> str:
        """The prompt, or "" if the template refuses it. A prefill is rendered as a finished answer."""
        try:
            return self.chat.render(messages, tools, prompt=not _is_prefilled(messages)).removeprefix(self.added_bos)
        except TemplateRefusal:
            return ""


def _mark(kind: str, number: int) -> str:
    return f"{_MARK}{kind}{number:02}"


def _tool(number: int) -> dict[str, Any]:
    properties = {"city": {"type": "string", "description": "A city."}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": _mark("Tool", number), "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


_TOOLS = [_tool(1), _tool(2)]


def _call(number: int) -> dict[str, Any]:
    arguments = {_mark("Key", key): _mark("Value", key) for key in (1, 2)}
    return {"type": "function", "function": {"name": _mark("Call", number), "arguments": arguments}}


def _conversation(letters: str) -> list[Message]:
    messages: list[Message] = []
    for place, letter in enumerate(letters):
        message: Message = {"role": _ROLES.get(letter, "assistant"), "content": _mark("Text", place)}
        if letter in "cCx":
            message["tool_calls"] = [_call(2 * place + number) for number in range(2 if letter == "C" else 1)]
            message["content"] = message["content"] if letter == "x" else ""
        messages.append(message)
    return messages


def _is_prefilled(messages: list[Message]) -> bool:
    return messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]


def _steps_and_parts(messages: list[Message], form: CallForm | None) -> tuple[list[Step], list[str]]:
    kinds, latest, parts = zip(*_parts(messages, form), strict=True)
    steps = [Step(*pair, flag) for pair, flag in zip(pairwise(["start", *kinds]), latest, strict=True)]
    return steps if kinds[-1] == "prefill" else [*steps, Step(kinds[-1], "prompt")], list(parts)


def _parts(messages: list[Message], form: CallForm | None) -> Iterator[tuple[str, bool, str]]:
    """The kind of each part, whether it is among the assistant's latest, and its text."""
    roles = [message["role"] for message in messages]
    for place, (role, message) in enumerate(zip(roles, messages, strict=True)):
        is_latest = role == "assistant" and "user" not in roles[place:]
        if place == len(messages) - 1 and _is_prefilled(messages):
            yield "prefill", False, message["content"]
        elif message["content"]:
            yield "aside" if role == "system" and place else role, is_latest, message["content"]
        for call in message.get("tool_calls", []):
            assert form
            yield "call", is_latest, form.spell(**call["function"])


def _around(text: str, parts: list[str]) -> list[str] | None:
    """What `text` has before, between and after `parts`, or None unless it has them all, in order."""
    gaps = []
    for part in parts:
        gap, found, text = text.partition(part)
        if not found:
            return None
        gaps.append(gap)
    return [*gaps, text]
