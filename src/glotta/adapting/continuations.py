"""Chats made from raw text: the user gives a sentence, and the assistant writes the next few.

Raw text never ends a turn, so a model that has learned a language from it alone does not end its answers there. The
user's turn asks for a continuation in so many words, lest the model learn to continue whatever it is asked.
"""

import json
import random
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from glotta.language import sentences_of
from glotta.model import StoredModel
from glotta.records import Message
from glotta.storage import atomic
from glotta.tokenizer import Sample

_REQUESTS = (
    "Continue this text.\n\n{}",
    "Write what comes next: {}",
    "Go on from here:\n{}",
    "{}\n\nContinue.",
    "{}\n\nWhat comes next?",
    "{} (Add a little more.)",
)
_MOST_SENTENCES = 5  # in an answer
_SURPLUS = 3  # tokens to write for each that is wanted, since new tokens may shorten the text


def continuations(model: StoredModel, sample: Sample, length: int) -> Iterator[tuple[list[Message], int]]:
    """At most one chat for each passage, with its count of tokens, which is at most `length`."""
    assert model.chat
    lots = random.Random(0)
    for passage in sample.passages:
        if len(sentences := sentences_of(passage.decode())) < 2:
            continue
        first = lots.randrange(len(sentences) - 1)
        question = lots.choice(_REQUESTS).format(sentences[first].strip())
        answers = accumulate(sentences[first + 1 :][: lots.randint(1, _MOST_SENTENCES)])
        for answer in reversed(list(answers)):
            messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer.strip()}]
            ids, _ = model.encoder.encode_rendered(model.chat.render(model.encoder.escape(messages)), [])
            if len(ids) <= length:
                yield messages, len(ids)
                break


def write_continuations(model: StoredModel, sample: Sample, file: Path, tokens: int, length: int) -> None:
    """Write enough of them to train on `tokens` tokens, if the sample has that many."""
    lines, left = [], _SURPLUS * tokens
    for messages, size in continuations(model, sample, length):
        lines.append(json.dumps({"messages": messages}, ensure_ascii=False) + "\n")
        if (left := left - size) <= 0:
            break
    atomic.write_text(file, "".join(lines))
