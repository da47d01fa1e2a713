"""The records that a data file holds, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from glotta.recipe import Kind

# As transformers' chat templates take it: `role` is system, user, assistant or tool, and `content` is a string.
Message = dict[str, Any]
# In a dialogue among named speakers, each message has this key: the start of its content that names the speaker.
# Such a message is learned whatever its role, but that label is not.
SPEAKER_LABEL = "speaker_label"
# Where a record marks more finely than by whole answers, a message has this key: its content as [text, is learned].
STRETCHES = "learned_stretches"


@dataclass(frozen=True, slots=True)
class Place:
    """Where a record is, as messages name it."""

    file: str
    number: int | None = None  # counted from 1; None for the file as a whole
    unit: str = "line"

    def __str__(self) -> str:
        return self.file if self.number is None else f"{self.file}, {self.unit} {self.number}"


@dataclass(frozen=True, slots=True)
class Document:
    """Running text. A large one is read lazily, in pieces that may be cut between any two characters."""

    kind: ClassVar[Kind] = "document"
    place: Place
    pieces: Iterable[str]


@dataclass(frozen=True, slots=True)
class Conversation:
    """Messages in order, with the tools that the assistant may call."""

    kind: ClassVar[Kind] = "conversation"
    place: Place
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    is_rendered: bool = False  # its one message is the whole text, which needs no template


@dataclass(frozen=True, slots=True)
class Pair:
    """A preference between two answers to one prompt. Each answer is exactly one assistant message."""

    kind: ClassVar[Kind] = "pair"
    place: Place
    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    tools: list[dict[str, Any]] | None = None

    def as_conversation(self) -> Conversation:
        """Returns the prompt and the chosen answer, of which only the answer is learned."""
        return Conversation(self.place, as_context(self.prompt) + self.chosen, self.tools)


def as_context(messages: list[Message]) -> list[Message]:
    """Returns the messages of a prompt, with any earlier answers in it marked as not to be learned."""
    return [
        {key: value for key, value in message.items() if key != STRETCHES} | {"weight": 0}
        if message["role"] == "assistant"
        else message
        for message in messages
    ]


@dataclass(frozen=True, slots=True)
class BadRecord:
    """A record that cannot be used. A `BadRecordPolicy` decides whether that ends the job."""

    place: Place
    cause: str  # a clause without a full stop

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}."


@dataclass(frozen=True, slots=True)
class LeftOut(BadRecord):
    """A sound record or file with nothing to learn. It is counted, and never ends a job."""


Record = Document | Conversation | Pair


@dataclass(slots=True)
class Row:
    """A stored value that has not been checked yet."""

    place: Place
    value: Any
