"""Chats made from raw text: the user gives a sentence, and the assistant writes the next few.

Raw text never ends a turn, so a model that has learned a language from it alone does not end its answers there. The
user's turn asks for a continuation, so that the model does not learn to continue whatever it is asked.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from glotta.language import sentences_of
from glotta.model import StoredModel
from glotta.records import Message
from glotta.storage import atomic
from glotta.tokenizer import ChatFormat, Sample, TemplateRefusal

_REQUESTS = (
    "Continue this text.\n\n{}",
    "Write what comes next: {}",
    "Go on from here:\n{}",
    "{}\n\nContinue.",
    "{}\n\nWhat comes next?",
    "{} (Add a little more.)",
)
_MOST_SENTENCES = 5  # in an answer
_LEAST_BYTES = 24  # in each turn. Less is often a heading, a number or a wrong split
_SURPLUS = 3  # tokens to write for each that is wanted, since new tokens may shorten the text


@dataclass(frozen=True)
class Continuations:
    """At most one chat for each passage of `sample`, in at most `length` of the model's tokens."""

    model: StoredModel
    sample: Sample
    length: int

    def obstacle(self) -> str | None:
        """Why the model's template does not suit such chats, as a clause for a message."""
        try:
            turn = self._chat.turn(messages := _exchange("Question", "Answer"), None)
        except TemplateRefusal as refusal:
            return str(refusal)
        if turn.note not in (None, "eos_appended") or not turn.answer.lstrip().startswith("Answer"):
            return "they would teach the model to answer without its reasoning"
        if self._size(messages) > self.length * 3 / 4:
            return f"the chat template leaves them no room in {self.length} tokens"
        return None

    def supply(self, wanted: int) -> int:
        """How many of `wanted` tokens there are."""
        return min(wanted, sum(size for _, size in self._chats(wanted)))

    def write(self, file: Path, tokens: int) -> None:
        """Write enough to train on `tokens` tokens."""
        records = ({"messages": messages} for messages, _ in self._chats(_SURPLUS * tokens))
        atomic.write_text(file, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))

    @property
    def _chat(self) -> ChatFormat:
        assert self.model.chat
        return self.model.chat

    def _chats(self, tokens: int) -> Iterator[tuple[list[Message], int]]:
        """The first `tokens` tokens of them, each with its size."""
        lots = random.Random(0)
        for passage in self.sample.passages:
            for messages in _exchanges(sentences_of(passage.decode()), lots):
                if (size := self._size(messages)) <= self.length:
                    yield messages, size
                    tokens -= size
                    break
            if tokens <= 0:
                return

    def _size(self, messages: list[Message]) -> int:
        encoder = self.model.encoder
        return len(encoder.encode_rendered(self._chat.render(encoder.escape(messages)), [])[0])


def _exchanges(sentences: list[str], lots: random.Random) -> Iterator[list[Message]]:
    """One of the sentences as the question, with ever fewer of the next as the answer."""
    if not (starts := [number for number, each in enumerate(sentences[:-1]) if _is_long_enough(each)]):
        return
    start = lots.choice(starts)
    question = lots.choice(_REQUESTS).format(sentences[start].strip())
    for count in range(lots.randint(1, _MOST_SENTENCES), 0, -1):
        if _is_long_enough(answer := "".join(sentences[start + 1 : start + 1 + count])):
            yield _exchange(question, answer.strip())


def _is_long_enough(text: str) -> bool:
    return len("".join(filter(str.isalpha, text)).encode()) >= _LEAST_BYTES


def _exchange(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
