"""Finds the stretches of a rendered conversation that its record marks as learned or not, other than whole answers."""

import re
from collections.abc import Iterator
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
    for rendered in _signed_renderings(chat, messages, tools, marked):
        if found := _read_signs(rendered, text, chat.closing):
            return _without(spans + found[True], found[False])
    raise TemplateRefusal("the chat template alters text that is marked to be learned or not, so it is not found")


def _signed_renderings(chat: ChatFormat, messages: list[Message], tools: Tools, marked: list[int]) -> Iterator[str]:
    """The signed conversation in each form that its text may have."""
    signed, last = list(messages), len(messages) - 1
    from_outside = [index for index in marked if _is_signed_from_outside(messages, index)]
    for index in set(marked).difference(from_outside):
        signed[index] = _signed(messages[index])
    for index in from_outside:
        _sign_from_outside(signed, index)
    yield chat.render(signed, tools) + (_CLOSE if last in from_outside and STRETCHES not in messages[last] else "")
    if marked[-1] < last:  # the history stands as it does in the prompt
        yield chat.render(signed[:-1], tools, prompt=True)
    if messages[last]["role"] == "assistant":
        yield chat.turn(signed, tools).text


def _is_signed_from_outside(messages: list[Message], index: int) -> bool:
    """Whether an answer begins with unlearned text that has no room for a sign: a call, or reasoning in its content."""
    message, roles = messages[index], [other["role"] for other in messages[max(index - 1, 0) : index + 2]]
    if not index or message["role"] != "assistant" or roles.count("assistant") > 1:
        return False
    if STRETCHES not in message:
        return "tool_calls" in message or "</" in message["content"]
    first, is_learned = message[STRETCHES][0]
    return not is_learned and "</" in first and "reasoning_content" not in message


def _sign_from_outside(signed: list[Message], index: int) -> None:
    """Opens an unlearned stretch at the end of the message before, and closes it where the next text begins."""
    before, message = signed[index - 1]["content"], signed[index]
    end = len(before.rstrip())
    signed[index - 1] = signed[index - 1] | {"content": before[:end] + _OPEN[False] + before[end:]}
    if STRETCHES in message:
        (first, _), *rest = message[STRETCHES]
        after = "".join(_around(text, is_learned, _CLOSE) for text, is_learned in rest)
        signed[index] = message | {"content": first + _closing_before(after)}
    elif index + 1 < len(signed):
        signed[index + 1] = signed[index + 1] | {"content": _closing_before(signed[index + 1]["content"])}


def _closing_before(text: str) -> str:
    start = len(text) - len(text.lstrip())
    return text[:start] + _CLOSE + text[start:]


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
