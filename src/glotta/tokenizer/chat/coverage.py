"""Checks that a chat template has written each piece of a conversation, and each learned piece once.

Words are compared, not strings, since a template may trim text, quote it, or escape it as JSON.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from glotta.records import SPEAKER_LABEL, STRETCHES, Message
from glotta.tokenizer.chat.format import TAG, ChatFormat, TemplateRefusal
from glotta.tokenizer.chat.shims import Tools, is_plain

MOST_IGNORED_KEYS = 50  # that are named
_UNDERSTOOD = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "weight", SPEAKER_LABEL, STRETCHES}
_REPEATED_ELSEWHERE = {("tool", "name"), ("user", "input")}  # in the call, and in the content
_CONTENT_OF = {
    "system": "a system prompt",
    "user": "a user's text",
    "assistant": "an assistant's text",
    "tool": "a tool's result",
}
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[bfnrt])")
_WORD = re.compile(r"[^\W_]+")


class Coverage:
    """Compares conversations with what one chat template makes of them."""

    def __init__(self, chat: ChatFormat) -> None:
        self._chat = chat
        self._markup = set(_words(chat.template))
        self._is_ignored: dict[tuple[str, str], bool] = {}

    def faults(self, messages: list[Message], tools: Tools, answers: Mapping[int, str], text: str) -> set[str]:
        """A note for each way in which the rendering falls short.

        `answers` has what is learned of some messages, by index. The other messages are looked for in `text`.
        """
        if not tools and _is_verbatim(messages, answers, text):
            return set()
        context = [piece for index, m in enumerate(messages) if index not in answers for piece in _pieces(m)]
        context += [("a tool's description", words) for words in map(_described, tools or [])]
        faults = set(_omitted(context, text))
        learned = {index: list(_pieces(messages[index])) for index in answers}
        said = {word for pieces in (context, *learned.values()) for _, words in pieces for word in words} - self._markup
        for index, answer in answers.items():
            own, written = Counter(word for _, words in learned[index] for word in words), Counter(_words(answer))
            if own - written:
                faults.update(_omitted(learned[index], answer))
            if said.intersection(written - own).difference(_free_words(messages[index])):
                faults.add("repeated_text")
        return faults

    def ignored_keys(self, messages: list[Message], tools: Tools) -> Iterator[str]:
        """A note for each key of a message that neither glotta nor the template uses. Each is tried only once."""
        for index, message in enumerate(messages):
            for key in message.keys() - _UNDERSTOOD:
                seen = (message["role"], key)
                if seen not in self._is_ignored and len(self._is_ignored) < MOST_IGNORED_KEYS:
                    self._is_ignored[seen] = seen not in _REPEATED_ELSEWHERE and self._ignores(
                        messages, tools, index, key
                    )
                if self._is_ignored.get(seen):
                    yield f"ignored_key:{key}"

    def _ignores(self, messages: list[Message], tools: Tools, index: int, key: str) -> bool:
        without = {other: value for other, value in messages[index].items() if other != key}
        end = next((n + 1 for n in range(index, len(messages)) if messages[n]["role"] == "assistant"), len(messages))
        try:
            changed = self._chat.render([*messages[:index], without, *messages[index + 1 : end]], tools)
            return changed == self._chat.render(messages[:end], tools)
        except TemplateRefusal:
            return False


def _is_verbatim(messages: list[Message], answers: Mapping[int, str], text: str) -> bool:
    """Whether all messages are plain and stand in the text as they are, and the answers have only tags beside them."""
    position = 0
    for index, message in enumerate(messages):
        content = message["content"].strip()
        if not is_plain(message):
            return False
        if index in answers:
            before, found, after = answers[index].partition(content) if content else ("", "", "")
            if not found or _words(before + " " + after):
                return False
        elif (position := text.find(content, position)) < 0:
            return False
        else:
            position += len(content)
    return True


def _pieces(message: Message) -> Iterator[tuple[str, list[str]]]:
    """What each piece of a message is, and its words."""
    yield _CONTENT_OF[message["role"]], _words(message["content"].removeprefix(message.get(SPEAKER_LABEL, "")))
    if reasoning := message.get("reasoning_content"):
        yield "reasoning", _words(reasoning)
    for call in message.get("tool_calls", []):
        yield "a tool call", _words(" ".join(_values(call["function"])))


def _free_words(message: Message) -> list[str]:
    """Words that a template may write any number of times: names, ids, and the keys that it alone knows."""
    calls = [[call.get("id"), call["function"]["name"], *_keys(call)] for call in message.get("tool_calls", [])]
    others = [value for key, value in message.items() if key not in _UNDERSTOOD]
    return _words(" ".join(_values([calls, others]))) + (["true", "false", "null"] if calls else [])


def _described(tool: dict[str, Any]) -> list[str]:
    return _words(f"{tool['function']['name']} {tool['function'].get('description', '')}")


def _omitted(pieces: Iterable[tuple[str, list[str]]], text: str) -> Iterator[str]:
    written, needed, plain = Counter(_words(text)), Counter[str](), _unescaped(text)
    for what, words in pieces:
        needed.update(words)
        # A word may also stand inside a tag, or with no space between it and the template's own.
        if any(needed[word] > written[word] and needed[word] > plain.count(word) for word in words):
            yield f"omitted:{what}"


def _values(value: Any) -> Iterator[str]:
    """The strings and whole numbers in some JSON. Templates spell the other values in several ways."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif type(value) in (str, int):
        yield str(value)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from (str(key), *_keys(item))
    elif isinstance(value, float | bool):
        yield str(value)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text) if "\\" in text else text


def _words(text: str) -> list[str]:
    """The words outside tags, such as <think>, which a template may move or replace."""
    return _WORD.findall(TAG.sub(" ", _unescaped(text)))
