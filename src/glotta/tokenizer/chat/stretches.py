"""Finds the stretches of a rendered conversation that its record marks as learned or not, other than whole answers."""

import re
from itertools import pairwise

from glotta.records import STRETCHES, Message
from glotta.tokenizer.chat.format import ChatFormat, TemplateRefusal
from glotta.tokenizer.chat.shims import Tools

Span = tuple[int, int]

# Plain ASCII passes `tojson` and `trim` unchanged.
_OPEN = {True: "q7zlearnx3k", False: "q7zskipx3k"}
_CLOSE = "q7zendx3k"
_CLOSE_TURN = "q7zturnx3k"
_SIGNS = re.compile(f"({'|'.join((*_OPEN.values(), _CLOSE, _CLOSE_TURN))})")


def with_stretches(
    spans: list[Span], chat: ChatFormat, messages: list[Message], tools: Tools, marked: list[int], text: str
) -> list[Span]:
    """The target `spans` of `text`, the rendering of `messages`, corrected by the marks of those at `marked`.

    The messages are rendered once more, with a sign around each marked stretch.
    """
    if not marked:
        return spans
    signed = list(messages)
    for index in marked:
        signed[index] = _signed(messages[index])
    found = _read_signs(chat.render(signed, tools), text, chat.closing)
    if found is None and marked[-1] < len(messages) - 1:  # the history stands as it does in the prompt
        found = _read_signs(chat.render(signed[:-1], tools, prompt=True), text, chat.closing)
    if found is None:
        raise TemplateRefusal("the chat template alters text that is marked to be learned or not, so it is not found")
    return _without(spans + found[True], found[False])


def _signed(message: Message) -> Message:
    if message.get("tool_calls") and STRETCHES not in message:
        raise TemplateRefusal("under loss_on=all and this chat template, a call of weight 0 cannot be left out")
    is_whole = STRETCHES not in message or (message["role"] != "assistant" and len(message[STRETCHES]) == 1)
    stretches = message.get(STRETCHES) or [[message["content"], False]]
    signed = {"content": "".join(_around(text, mark, _CLOSE_TURN if is_whole else _CLOSE) for text, mark in stretches)}
    if STRETCHES not in message and "reasoning_content" in message:
        signed["reasoning_content"] = _around(message["reasoning_content"], False, _CLOSE)
    return message | signed


def _around(text: str, is_learned: bool, close: str) -> str:
    """The text with signs inside its outer white space, which a template may trim."""
    core = text.strip()
    return text.replace(core, _OPEN[is_learned] + core + close, 1) if core else text


def _read_signs(rendered: str, text: str, closing: str) -> dict[bool, list[Span]] | None:
    """The learned and the unlearned spans, or None if `rendered` is not `text` as far as its last sign."""
    found: dict[bool, list[Span]] = {True: [], False: []}
    parts, position, opened = _SIGNS.split(rendered), 0, None
    for before, sign in zip(parts[::2], parts[1::2], strict=False):
        if not text.startswith(before, position) or (opened is None) != (sign in _OPEN.values()):
            return None
        position += len(before)
        if opened is None:  # a space belongs to the token after it
            opened = (sign == _OPEN[True], position - before.endswith(" "))
        else:
            is_closed = sign == _CLOSE_TURN and text.startswith(closing, position)
            found[opened[0]].append((opened[1], position + (len(closing) if is_closed else 0)))
            opened = None
    return found if opened is None else None


def _without(spans: list[Span], holes: list[Span]) -> list[Span]:
    """What is in any of `spans` and in none of `holes`."""
    weighed = [(span, 1) for span in spans] + [(hole, -len(spans)) for hole in holes]
    edges = sorted(edge for (start, end), weight in weighed for edge in ((start, weight), (end, -weight)))
    kept, depth = [], 0
    for (start, change), (end, _) in pairwise(edges):
        depth += change
        if depth > 0 and start < end:
            kept.append((start, end))
    return kept
