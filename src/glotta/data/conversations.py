"""Conversations to token ids and loss masks."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from glotta.records.types import SPEAKER_LABEL, Conversation, Message
from glotta.tokenizer.chat import ChatFormat, TemplateRefusal, Tools, Turn
from glotta.tokenizer.encoder import Encoder

Masked = tuple[np.ndarray, np.ndarray]  # ids, and for each whether it is a target


@dataclass
class Encoded:
    """What one record became. It has no sequence if no answer fits the length limit."""

    sequences: list[Masked] = field(default_factory=list)
    full_length: int = 0  # before any cut
    cut_targets: int = 0
    notes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class ConversationEncoder:
    encoder: Encoder
    chat: ChatFormat
    max_length: int
    loss_on: str

    def encode(self, conversation: Conversation) -> Encoded:
        messages, tools = self.encoder.escape(conversation.messages), self.encoder.escape(conversation.tools)
        result = Encoded()
        answers = [index for index, message in enumerate(messages) if index > 0 and _is_learned(message)]
        if not answers:
            raise TemplateRefusal("its only assistant turn comes first, with no prompt to learn it from")
        if messages[0]["role"] == "assistant" and self.loss_on == "assistant":
            result.notes["opening_answer"] += 1
        if self.loss_on == "last":
            self._last_answer(messages[: answers[-1] + 1], tools, result)
        else:
            self._every_answer(messages, answers, tools, result)
        text = "\n".join(_strings([conversation.messages, conversation.tools]))
        result.notes += self.encoder.oddities(text, result.sequences[-1][0] if result.sequences else np.empty(0))
        return result

    def _every_answer(self, messages: list[Message], answers: list[int], tools: Tools, result: Encoded) -> None:
        turns = [self.chat.turn(messages[: index + 1], tools, result.notes) for index in answers]
        if self.loss_on != "all" and not all(turns[-1].text.startswith(turn.prompt + turn.answer) for turn in turns):
            result.notes["split_by_turn"] += 1
            self._each_turn_alone(turns, result)
            return

        def through(count: int, text: str) -> Masked:
            spans = [(0, len(text))] if self.loss_on == "all" else [turn.span for turn in turns[:count]]
            return self._masked(text, spans, ends_in_answer=text == turns[count - 1].text)

        cuts = [(count, turn.text) for count, turn in enumerate(turns, start=1)]
        if answers[-1] < len(messages) - 1:
            whole = self.chat.render(messages, tools)
            if self.loss_on == "all" or whole.startswith(turns[-1].prompt + turns[-1].answer):
                cuts.append((len(turns), whole))
            result.notes["unanswered_ending"] += self.loss_on != "all"
        self._keep_longest_that_fits([partial(through, *cut) for cut in reversed(cuts)], result)

    def _each_turn_alone(self, turns: list[Turn], result: Encoded) -> None:
        """The template rewrites earlier turns, so no one text shows each answer after its real prompt."""
        for turn in turns:
            ids, targets = self._masked(turn.text, [turn.span])
            result.full_length = max(result.full_length, len(ids))
            if len(ids) <= self.max_length:
                result.sequences.append((ids, targets))
            else:
                result.cut_targets += int(targets.sum())

    def _last_answer(self, messages: list[Message], tools: Tools, result: Encoded) -> None:
        def starting_at(index: int) -> Masked:
            kept = shortened(messages, index)
            turn = self.chat.turn(kept, tools, Counter() if index else result.notes)
            return self._masked(turn.text, [turn.span])

        self._keep_longest_that_fits([partial(starting_at, at) for at in exchange_starts(messages[:-1])], result)

    def _keep_longest_that_fits(self, versions: Sequence[Callable[[], Masked]], result: Encoded) -> None:
        """`versions` are the conversation, and ever shorter cuts of it at whole messages."""
        version = cache(lambda index: versions[index]())
        ids, targets = version(0)
        result.full_length = len(ids)
        if len(ids) <= self.max_length:
            result.sequences.append((ids, targets))
            return
        fitting = bisect_left(range(len(versions)), True, key=lambda index: len(version(index)[0]) <= self.max_length)
        result.sequences += [version(fitting)] if fitting < len(versions) else []
        result.cut_targets = int(targets.sum()) - sum(int(kept.sum()) for _, kept in result.sequences)

    def _masked(self, text: str, spans: list[tuple[int, int]], *, ends_in_answer: bool = True) -> Masked:
        ids, targets = self.encoder.encode_rendered(text, spans)
        targets[:1] = False
        if not targets.any():
            raise TemplateRefusal("the chat template leaves nothing of its answer")
        if ends_in_answer and not targets[self.max_length :].any():  # at most the closing markup is over the limit
            return ids[: self.max_length], targets[: self.max_length]
        return ids, targets


def _is_learned(message: Message) -> bool:
    return message["role"] == "assistant" or SPEAKER_LABEL in message


def exchange_starts(messages: list[Message]) -> list[int]:
    """Where a conversation may begin once its oldest exchanges are left out."""
    return [0, *[index for index, message in enumerate(messages) if message["role"] == "user"][1:]]


def shortened(messages: list[Message], start: int) -> list[Message]:
    return [message for message in messages[:start] if message["role"] == "system"] + messages[start:]


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [value] if isinstance(value, str) else []
