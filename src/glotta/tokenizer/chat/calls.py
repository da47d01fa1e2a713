"""Gives each tool call a turn of its own, for templates that have room for only one in a turn."""

from glotta.records import Message
from glotta.tokenizer.chat.format import ChatFormat


def with_room_for_calls(messages: list[Message], chat: ChatFormat) -> list[Message]:
    """The very same list if the template can write its calls, and otherwise one with a call in each turn."""
    has_several = any(len(message.get("tool_calls", [])) > 1 for message in messages)
    return _one_call_a_turn(messages) if has_several and not chat.takes_several_calls else messages


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """The conversation with each call followed by its result, which is found by its id or else by its order.

    The turn's text and reasoning go with its first call.
    """
    separated, index = [], 0
    while index < len(messages):
        message, index = messages[index], index + 1
        if len(calls := message.get("tool_calls", [])) < 2:
            separated.append(message)
            continue
        results = []
        while index < len(messages) and messages[index]["role"] == "tool":
            results.append(messages[index])
            index += 1
        order = {call["id"]: number for number, call in enumerate(calls) if "id" in call}
        is_named = len(order) == len(calls) and all(result.get("tool_call_id") in order for result in results)
        owners = [order[r["tool_call_id"]] if is_named else min(n, len(calls) - 1) for n, r in enumerate(results)]
        bare = {"role": "assistant", "content": "", "weight": message.get("weight", 1)}
        for number, call in enumerate(calls):
            separated.append((bare if number else message) | {"tool_calls": [call]})
            separated += [result for result, owner in zip(results, owners, strict=True) if owner == number]
    return separated
