"""Conversations to token ids and loss masks."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import cast

import numpy as np

from glotta.records import SPEAKER_LABEL, Conversation, Message, Pair
from glotta.tokenizer import ChatFormat, Encoder, TemplateRefusal, Tools, Turn, features_of

Masked = tuple[np.ndarray, np.ndarray]  # ids, and for each whether it is a target


@dataclass
class Encoded:
    """The token sequences of one record, and its statistics. It has no sequence if no answer fits the length limit."""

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

    def encode(self, record: Conversation | Pair) -> Encoded:
        """Tokenize a record and mark its targets. A pair gives two sequences, the chosen answer's first, or none."""
        versions = [record.prompt + record.chosen, record.prompt + record.rejected] if isinstance(record, Pair) else []
        originals = versions or [cast(Conversation, record).messages]
        (messages, *others), tools = self.encoder.escape(originals), self.encoder.escape(record.tools)
        result = Encoded(
            notes=Counter({f"has_{feature}" for each in originals for feature in features_of(each, tools)})
        )
        answers = [index for index, message in enumerate(messages) if index > 0 and _is_learned(message)]
        if not answers:
            raise TemplateRefusal("it has no assistant turn to learn, with a prompt before it and a weight above 0")
        if others:
            self._last_answer([messages, *others], tools, result)
        elif self.loss_on == "last":
            self._last_answer([messages[: answers[-1] + 1]], tools, result)
        else:
            result.notes["opening_answer"] += messages[0]["role"] == "assistant" and self.loss_on == "assistant"
            self._every_answer(messages, answers, tools, result)
        text = "\n".join(_strings([originals[0], [other[-1] for other in originals[1:]], record.tools]))
        result.notes += self.encoder.oddities(text, result.sequences[-1][0] if result.sequences else np.empty(0))
        return result

    def _every_answer(self, messages: list[Message], answers: list[int], tools: Tools, result: Encoded) -> None:
        """Fill `result` so that all `answers` are targets, in one sequence where the template allows it."""
        turns = [self.chat.turn(messages[: index + 1], tools, result.notes) for index in answers]
        is_rewritten = not all(turns[-1].text.startswith(turn.prompt + turn.answer) for turn in turns)
        result.notes["rewritten_history"] += is_rewritten and self.loss_on == "all"
        if is_rewritten and self.loss_on != "all":
            result.notes["split_by_turn"] += 1
            self._each_turn_alone(turns, result)
            return

        unweighted = [
            self.chat.turn(messages[: index + 1], tools, Counter()).span
            for index, message in enumerate(messages if self.loss_on == "all" else [])
            if index and message["role"] == "assistant" and message.get("weight") == 0
        ]

        def through(count: int, text: str) -> list[Masked]:
            spans = [turn.span for turn in turns[:count]]
            if self.loss_on == "all":  # what lies between the turns of no weight
                edges = [0, *(edge for span in unweighted for edge in span), len(text)]
                spans = list(zip(edges[::2], edges[1::2], strict=True))
            return [self._masked(text, spans, ends_in_answer=text == turns[count - 1].text)]

        cuts = [(count, turn.text) for count, turn in enumerate(turns, start=1)]
        if answers[-1] < len(messages) - 1:
            whole = self.chat.render(messages, tools)
            if self.loss_on == "all" or whole.startswith(turns[-1].prompt + turns[-1].answer):
                cuts.append((len(turns), whole))
            result.notes["unanswered_ending"] += self.loss_on != "all"
        self._keep_longest_that_fits([partial(through, *cut) for cut in reversed(cuts)], result)

    def _each_turn_alone(self, turns: list[Turn], result: Encoded) -> None:
        """Add a separate sequence to `result` for each answer.

        This is for a template that rewrites earlier turns, so that no one text shows each answer after its real prompt.
        """
        for turn in turns:
            ids, targets = self._masked(turn.text, [turn.span])
            result.full_length = max(result.full_length, len(ids))
            if len(ids) <= self.max_length:
                result.sequences.append((ids, targets))
            else:
                result.cut_targets += int(targets.sum())

    def _last_answer(self, conversations: list[list[Message]], tools: Tools, result: Encoded) -> None:
        """Fill `result` with a sequence for each conversation, in which only the last answer is a target.

        The conversations differ in their last message alone. If they are too long, their oldest exchanges are dropped.
        """

        def starting_at(index: int) -> list[Masked]:
            notes = Counter() if index else result.notes
            turns = [self.chat.turn(_shortened(messages, index), tools, notes) for messages in conversations]
            return [self._masked(turn.text, [turn.span]) for turn in turns]

        starts = [0, *[index for index, message in enumerate(conversations[0][:-1]) if message["role"] == "user"][1:]]
        self._keep_longest_that_fits([partial(starting_at, start) for start in starts], result)

    def _keep_longest_that_fits(self, versions: Sequence[Callable[[], list[Masked]]], result: Encoded) -> None:
        """Store in `result` the first of `versions` that fits `max_length`, found by binary search.

        `versions` are the whole record, and then ever shorter truncations of it at message boundaries.
        """
        version = cache(lambda index: versions[index]())

        def length(index: int) -> int:
            return max(len(ids) for ids, _ in version(index))

        result.full_length = length(0)
        is_whole = result.full_length <= self.max_length
        fitting = 0 if is_whole else bisect_left(range(len(versions)), True, key=lambda n: length(n) <= self.max_length)
        result.sequences = version(fitting) if fitting < len(versions) else []
        result.cut_targets = sum(int(t.sum()) for _, t in version(0)) - sum(int(t.sum()) for _, t in result.sequences)

    def _masked(self, text: str, spans: list[tuple[int, int]], *, ends_in_answer: bool = True) -> Masked:
        """Tokenize rendered text, with the tokens that overlap the character `spans` as targets."""
        ids, targets = self.encoder.encode_rendered(text, spans)
        targets[:1] = False
        if not targets.any():
            raise TemplateRefusal("the chat template leaves nothing of its answer")
        if ends_in_answer and not targets[self.max_length :].any():  # at most the closing markup is over the limit
            return ids[: self.max_length], targets[: self.max_length]
        return ids, targets


def _is_learned(message: Message) -> bool:
    return (message["role"] == "assistant" or SPEAKER_LABEL in message) and message.get("weight") != 0


def _shortened(messages: list[Message], start: int) -> list[Message]:
    """The messages from `start` on, after any system messages that came before it."""
    return [message for message in messages[:start] if message["role"] == "system"] + messages[start:]


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):  # an Alpaca record's input is also a part of its content
        return _strings([item for key, item in value.items() if key != "input" or "role" not in value])
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
