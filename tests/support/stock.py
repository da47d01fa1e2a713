"""Real chat templates, which the TRL package installs copies of, each with a tiny tokenizer."""

import re
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from transformers import LlamaConfig

from glotta.data.encoding.conversations import ConversationEncoder
from glotta.recipe.schema import Data
from glotta.records.types import Conversation, Place
from glotta.tokenizer.prepare import prepare_tokenizer
from tests.support import tiny

STOCK = Path(find_spec("trl").origin).parent / "chat_templates"
TAG = r"<[|｜][^\s<>]+?>|<[^\s<>]+[|｜]>|<(?:start|end)_of_\w+>|</?assistant>|\[/?[A-Z_]{4,}\]"


class Stock:
    def __init__(self, name, now=datetime(2020, 2, 3), template=None, **data):
        template = template or (STOCK / f"{name}.jinja").read_text(encoding="utf-8")
        tokenizer = tiny.tokenizer(template, sorted(set(re.findall(TAG, template))), bos="<s>", eos="</s>")
        options = {"has_chats": True, "from_scratch": False, "now": now, "trust_remote_code": False}
        self.run = prepare_tokenizer(tokenizer, LlamaConfig(), Data(train="unused", **data), **options)
        self.name, self.tokenizer = name, self.run.tokenizer

    def encode(self, messages, tools=None, max_length=100_000, loss_on="assistant"):
        encoder = ConversationEncoder(self.run.encoder, self.run.chat, max_length, loss_on)
        self.last = encoder.encode(Conversation(Place("here"), messages, tools))
        return self.last.sequences

    def turns(self, messages, tools=None, **options):
        """Each stretch of targets as text, with all that comes before it."""
        found = []
        for ids, is_target in self.encode(messages, tools, **options):
            edges = [n for n in range(1, len(ids) + 1) if is_target[n - 1] != (n < len(ids) and is_target[n])]
            found += [
                (self.tokenizer.decode(ids[:start]), self.tokenizer.decode(ids[start:end]))
                for start, end in zip(edges[::2], edges[1::2], strict=True)
            ]
        return found
