"""Finds all the answers of a conversation in one rendering of it, in time that grows only with its length."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from glotta.records import Message
from glotta.tokenizer.chat.format import ChatFormat, TemplateRefusal, Turn
from glotta.tokenizer.chat.shims import Tools

SHORT_MESSAGES = 32  # up to here, an answer is rendered with all of its history


@dataclass(frozen=True)
class Thread:
    """One text in which each of several answers follows the prompt that it has at inference."""

    text: str
    spans: list[tuple[int, int]]
    turns: list[Turn]  # the prompts of later ones lack the middle of their history

    def through(self, count: int) -> str:
        """The conversation as the template writes it when it ends with the `count`-th answer."""
        return self.text[: self.spans[count - 1][1]] + self.turns[count - 1].trailer


def find_thread(chat: ChatFormat, messages: list[Message], tools: Tools, answers: list[int]) -> Thread | None:
    """The thread through the messages at `answers`, or None if the template rewrites earlier turns."""
    last = chat.turn(messages[: answers[-1] + 1], tools)
    if answers[-1] > SHORT_MESSAGES:
        with suppress(TemplateRefusal):
            if thread := _follow(chat, messages, tools, answers, last, abridge=True):
                return thread
    return _follow(chat, messages, tools, answers, last, abridge=False)  # a template may also number its turns


def abridged(messages: list[Message], start: int, end: int) -> list[Message]:
    """The messages before the first answer, and those from the answer at or before `start` through `end`."""
    first = next((index for index in range(start + 1) if messages[index]["role"] == "assistant"), start)
    latest = next((index for index in range(start, first, -1) if messages[index]["role"] == "assistant"), first)
    return messages[:first] + messages[latest : end + 1]


def _follow(
    chat: ChatFormat, messages: list[Message], tools: Tools, answers: list[int], last: Turn, *, abridge: bool
) -> Thread | None:
    """Renders each answer, and checks that `last` holds it and all that leads to it in that very form."""
    thread = Thread(last.text, [], [])
    for previous, index in pairwise([0, *answers]):
        if abridge and previous and SHORT_MESSAGES < index < answers[-1]:
            turn = chat.turn(kept := abridged(messages, previous, index), tools)
            before = chat.turn(kept[: previous - index], tools)
            offset, known = thread.spans[-1][1], before.prompt + before.answer
        else:
            turn = last if index == answers[-1] else chat.turn(messages[: index + 1], tools)
            offset, known = 0, ""
        lead = turn.prompt[len(known) :]
        if not (turn.prompt.startswith(known) and thread.text.startswith(lead + turn.answer, offset)):
            return None
        thread.spans.append((offset + len(lead), offset + len(lead) + len(turn.answer)))
        thread.turns.append(turn)
    return thread
