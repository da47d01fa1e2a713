"""Conversations to token ids and loss masks."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise

import numpy as np

from glotta.records import SPEAKER_LABEL, STRETCHES, Conversation, Message, Pair, as_context
from glotta.tokenizer import (
    SHORT_MESSAGES,
    ChatFormat,
    Coverage,
    Encoder,
    TemplateRefusal,
    Thread,
    Tools,
    Turn,
    abridged,
    features_of,
    find_thread,
    with_room_for_calls,
    with_stretches,
)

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
        result, tools = Encoded(), self.encoder.escape(record.tools)
        if isinstance(record, Pair):
            prompt = self._with_room_for_calls(record.prompt, result)
            originals = [prompt + record.chosen, prompt + record.rejected]
            self._last_answer(self.encoder.escape(originals), tools, result)
        elif record.is_rendered:
            originals = [record.messages]
            self._without_template(self.encoder.escape(record.messages[0][STRETCHES]), result)
        else:
            originals = [record.messages]
            self._conversation(self.encoder.escape(record.messages), tools, result)
        notes = {f"has_{feature}" for each in originals for feature in features_of(each, tools)}
        result.notes.update(notes.union(*(self._coverage.ignored_keys(each, tools) for each in originals)))
        result.notes["has_marks"] += any(message.get("weight") == 0 or STRETCHES in message for message in originals[0])
        text = "\n".join(_strings([originals[0], [other[-1] for other in originals[1:]], record.tools]))
        result.notes.update(self.encoder.oddities(text, result.sequences[-1][0] if result.sequences else np.empty(0)))
        return result

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.chat)

    def _conversation(self, messages: list[Message], tools: Tools, result: Encoded) -> None:
        if not (answers := _answers_in(messages)):
            raise TemplateRefusal("it has no assistant turn to learn, with a prompt before it and a weight above 0")
        if self.loss_on == "last":
            messages = [*as_context(messages[: answers[-1]]), messages[answers[-1]]]
            if len(messages[-1].get("tool_calls", [])) < 2 or self.chat.takes_several_calls:
                self._last_answer([self._with_room_for_calls(messages, result)], tools, result)
                return
        result.notes["opening_answer"] += messages[0]["role"] == "assistant" and self.loss_on == "assistant"
        answers = _answers_in(messages := self._with_room_for_calls(messages, result))
        thread = find_thread(self.chat, messages, tools, answers)
        if self.loss_on == "all":
            self._all_text(messages, answers, tools, thread, result)
        elif thread:
            self._every_answer(messages, answers, tools, thread, result)
        else:
            self._each_answer_alone(messages, answers, tools, result)
            _note_ending(messages[answers[-1] + 1 :], result, is_kept=False)

    def _with_room_for_calls(self, messages: list[Message], result: Encoded) -> list[Message]:
        separated = with_room_for_calls(messages, self.chat)
        result.notes["split_calls"] += separated is not messages
        return separated

    def _every_answer(
        self, messages: list[Message], answers: list[int], tools: Tools, thread: Thread, result: Encoded
    ) -> None:
        """Fills `result` with one sequence, in which all `answers` are targets."""

        def through(count: int) -> list[Masked]:
            return [
                self._masked(thread.through(count), thread.spans[:count], messages[: answers[count - 1] + 1], tools)
            ]

        versions: list[Callable[[], list[Masked]]] = [partial(through, count) for count in range(len(answers), 0, -1)]
        if ending := messages[answers[-1] + 1 :]:
            whole = self.chat.render(messages, tools)
            if is_kept := whole.startswith(thread.text[: thread.spans[-1][1]]):
                versions.insert(0, lambda: [self._masked(whole, thread.spans, messages, tools, is_closed=False)])
            _note_ending(ending, result, is_kept=is_kept)
        self._check(messages, tools, dict(zip(answers, thread.turns, strict=True)), thread.text, result)
        self._keep_longest_that_fits(versions, result)

    def _each_answer_alone(self, messages: list[Message], answers: list[int], tools: Tools, result: Encoded) -> None:
        """Adds a separate sequence to `result` for each answer.

        This is for a template that rewrites earlier turns, so that no one text shows each answer after its real prompt.
        """
        result.notes["split_by_turn"] += 1
        turns, is_full = dict[int, Turn](), False
        for previous, index in pairwise([-1, *answers]):
            # Once no more can fit, answers are only counted, which needs little of their history.
            kept = abridged(messages, previous, index) if is_full and index < answers[-1] else messages[: index + 1]
            turn = turns[index] = self.chat.turn(kept, tools)
            ids, targets = self._masked(turn.text, [turn.span], kept, tools, since=len(kept) - index + previous)
            result.full_length = max(result.full_length, len(ids))
            if len(ids) <= self.max_length and not is_full:
                result.sequences.append((ids, targets))
            else:
                result.cut_targets += int(targets.sum())
            if index > SHORT_MESSAGES and messages[index - 1]["role"] == "user":  # no later prompt is shorter
                is_full = is_full or int(targets.argmax()) > self.max_length
        self._check(messages, tools, turns, turns[answers[-1]].text, result)

    def _all_text(
        self, messages: list[Message], answers: list[int], tools: Tools, thread: Thread | None, result: Encoded
    ) -> None:
        """Fills `result` with one sequence, in which all is a target but what the record marks otherwise."""
        result.notes["rewritten_history"] += thread is None
        unlearned = [index for index, message in enumerate(messages) if index and _is_unlearned_answer(message)]
        holes = find_thread(self.chat, messages, tools, unlearned) if unlearned else None

        def first(count: int) -> list[Masked]:
            is_closed = count - 1 in answers
            text = self.chat.turn(messages[:count], tools).text if is_closed else self.chat.render(messages, tools)
            spans = holes.spans[: bisect_left(unlearned, count)] if holes else []
            is_found = bool(holes and spans and text.startswith(holes.text[: spans[-1][1]]))
            edges = [0, *(edge for span in spans if is_found for edge in span), len(text)]
            between = list(zip(edges[::2], edges[1::2], strict=True))
            marked = [
                index
                for index, message in enumerate(messages[:count])
                if message.get("weight") == 0 and not (is_found and index in unlearned)
            ]
            return [self._masked(text, between, messages[:count], tools, also=marked, is_closed=is_closed)]

        self._check(messages, tools, {}, self.chat.render(messages, tools), result)
        counts = dict.fromkeys([len(messages), *(index + 1 for index in reversed(answers))])
        self._keep_longest_that_fits([partial(first, count) for count in counts], result)

    def _last_answer(self, conversations: list[list[Message]], tools: Tools, result: Encoded) -> None:
        """Fills `result` with a sequence for each conversation, in which only the last answer is a target.

        The conversations differ in their last message alone. If they are too long, their oldest exchanges are dropped.
        """

        def starting_at(index: int) -> list[Masked]:
            sequences = []
            for messages in (_shortened(messages, index) for messages in conversations):
                turn = self.chat.turn(messages, tools)
                sequences.append(self._masked(turn.text, [turn.span], messages, tools, since=len(messages) - 1))
                if not index:
                    self._check(messages, tools, {len(messages) - 1: turn}, turn.text, result)
            return sequences

        starts = [0, *[index for index, message in enumerate(conversations[0][:-1]) if message["role"] == "user"][1:]]
        self._keep_longest_that_fits([partial(starting_at, start) for start in starts], result)

    def _without_template(self, stretches: list[tuple[str, bool]], result: Encoded) -> None:
        edges = pairwise(accumulate((len(text) for text, _ in stretches), initial=0))
        spans = [span for span, (text, is_learned) in zip(edges, stretches, strict=True) if text and is_learned]
        text = "".join(text for text, _ in stretches)
        self._keep_longest_that_fits([lambda: [self._masked(text, spans, [], None, is_closed=False)]], result)

    def _check(
        self, messages: list[Message], tools: Tools, turns: Mapping[int, Turn], text: str, result: Encoded
    ) -> None:
        """Notes what was unusual about the learned `turns`, and what the template has left out or repeated."""
        result.notes.update(turn.note for turn in turns.values() if turn.note)
        answers, end = {index: turn.answer for index, turn in turns.items()}, max(turns, default=len(messages)) + 1
        for fault in self._coverage.faults(messages[:end], tools, answers, text):
            result.notes[fault] = 1

    def _keep_longest_that_fits(self, versions: Sequence[Callable[[], list[Masked]]], result: Encoded) -> None:
        """Store in `result` the first of `versions` that fits `max_length`, found by binary search.

        `versions` are the whole record, and then ever shorter truncations of it at message boundaries.
        """
        whole = versions[0]()
        result.sequences, result.full_length = whole, _longest(whole)
        if result.full_length <= self.max_length:
            return
        version = cache(lambda index: versions[index]())
        fitting = bisect_left(range(len(versions)), True, lo=1, key=lambda n: _longest(version(n)) <= self.max_length)
        result.sequences = version(fitting) if fitting < len(versions) else []
        result.cut_targets = sum(int(t.sum()) for _, t in whole) - sum(int(t.sum()) for _, t in result.sequences)

    def _masked(
        self,
        text: str,
        spans: list[tuple[int, int]],
        messages: list[Message],
        tools: Tools,
        *,
        since: int = 0,
        also: Sequence[int] = (),
        is_closed: bool = True,
    ) -> Masked:
        """Tokenizes the rendering of `messages`, with the tokens that overlap the character `spans` as targets.

        Finer marks in the messages from `since` on correct the spans, as does weight 0 in those at `also`. The text
        `is_closed` if only markup follows its last answer.
        """
        marked = sorted({index for index in range(since, len(messages)) if STRETCHES in messages[index]}.union(also))
        spans = with_stretches(spans, self.chat, messages, tools, marked, text)
        ids, targets = self.encoder.encode_rendered(text, spans)
        targets[:1] = False
        if not np.count_nonzero(targets):
            raise TemplateRefusal("the chat template leaves nothing of its answer")
        if is_closed and len(ids) > self.max_length and not targets[self.max_length :].any():
            return ids[: self.max_length], targets[: self.max_length]
        return ids, targets


def _longest(sequences: list[Masked]) -> int:
    return max(len(ids) for ids, _ in sequences)


def _answers_in(messages: list[Message]) -> list[int]:
    """The indices of the turns to learn. The first has no prompt, and is always context."""
    return [
        index
        for index, message in enumerate(messages)
        if index and (message["role"] == "assistant" or SPEAKER_LABEL in message) and message.get("weight") != 0
    ]


def _note_ending(ending: list[Message], result: Encoded, *, is_kept: bool) -> None:
    """Counts the messages after the last answer, unless some of them are learned."""
    if any(STRETCHES in message for message in ending):
        result.notes["unlearned_ending"] += not is_kept
    elif ending:
        result.notes["unanswered_ending"] += 1


def _is_unlearned_answer(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") == 0


def _shortened(messages: list[Message], start: int) -> list[Message]:
    """The messages from `start` on, after any system messages that came before it."""
    return [message for message in messages[:start] if message["role"] == "system"] + messages[start:]


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):  # a message's input and its stretches are also in its content
        return _strings([item for key, item in value.items() if key not in ("input", STRETCHES) or "role" not in value])
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
