"""Tokenizes batches of documents or conversations, and appends them to a store."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from glotta.data.encoding.conversations import ConversationEncoder, Masked
from glotta.data.encoding.documents import DocumentEncoder, Piece
from glotta.data.notes import template_faults
from glotta.data.store import Store
from glotta.records import BadRecord, Conversation, Document, Pair
from glotta.storage import map_on_every_core
from glotta.tokenizer import MOST_IGNORED_KEYS, TemplateRefusal


class Writer(Protocol):
    """Tokenizes one kind of record into a store."""

    batch_size: int

    def settings(self) -> Any:
        """Returns everything besides the tokenizer that decides what is stored."""

    def items(self, record: Any) -> Iterable[Any]:
        """Returns a record as items of bounded size."""

    def size(self, item: Any) -> int: ...

    def map(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Generator[Any, None, None]:
        """Applies a function that calls `prepare` to each batch, on every core."""

    def prepare(self, items: list[Any]) -> Any:
        """Does the part of the work that depends on no other batch."""

    def write(self, prepared: Any, store: Store) -> list[BadRecord]:
        """Appends the items, and returns those that proved unusable."""


@dataclass
class TextWriter:
    documents: DocumentEncoder
    batch_size = 1 << 20  # characters

    def settings(self) -> Any:
        return self.documents.opening, self.documents.closing

    def items(self, record: Document) -> Iterable[Piece]:
        return self.documents.pieces(record)

    def size(self, item: Piece) -> int:
        return len(item.text) + 64  # each text costs the tokenizer some memory, however short it is

    def map(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Generator[Any, None, None]:
        """One batch ahead. The tokenizer has threads of its own, which would idle while Python reads."""
        started: deque[Future[Any]] = deque()
        with ThreadPoolExecutor(2) as pool:
            for batch in batches:
                started.append(pool.submit(function, batch))
                if len(started) == 2:
                    yield started.popleft().result()
            yield from (each.result() for each in started)

    def prepare(self, items: list[Piece]) -> tuple[np.ndarray, np.ndarray, Counter[str]]:
        return self.documents.encode(items)

    def write(self, prepared: tuple[np.ndarray, np.ndarray, Counter[str]], store: Store) -> list[BadRecord]:
        ids, ends, notes = prepared
        store.append(ends=store.length("tokens") + ends, tokens=ids)
        store.manifest.counts.update(notes, records=len(ends))
        return []


@dataclass
class _Chats:
    """A batch of tokenized conversations. Its `ends` and `records` count from its own start."""

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    lines: list[tuple[str, str]] = field(default_factory=list)  # each with the count whose first case it names, or ""
    bad: list[BadRecord] = field(default_factory=list)


@dataclass
class ChatWriter:
    conversations: ConversationEncoder
    takes_pairs: bool  # or else only their chosen answers
    batch_size = 256

    def settings(self) -> Any:
        return self.conversations.chat.template, self.conversations.max_length, self.conversations.loss_on

    def items(self, record: Conversation | Pair) -> Iterable[Conversation | Pair]:
        return [record]

    def size(self, item: Conversation | Pair) -> int:
        return 1

    def map(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Generator[Any, None, None]:
        return map_on_every_core(function, batches)  # templates run in Python, which threads would not speed up

    def prepare(self, items: list[Conversation | Pair]) -> _Chats:
        conversations = replace(self.conversations)  # it remembers keys, and must not from whichever batches it has had
        batch, records, full_lengths, sequences = _Chats(), [], [], list[Masked]()
        counts = batch.counts
        for record in items:
            if isinstance(record, Pair) and not self.takes_pairs:
                record = record.as_conversation()
                counts["chosen_only"] += 1
            try:
                encoded = conversations.encode(record)
            except TemplateRefusal as refusal:
                batch.bad.append(BadRecord(record.place, str(refusal)))
                continue
            for key, count in sorted(note for note in encoded.notes.items() if note[1]):
                if not (counts[key] or key.startswith("ignored_key")):
                    faults = template_faults(Counter([key]))
                    batch.lines += [(key, f"{record.place} is the first of the {fault}.") for fault, _ in faults]
                counts[key] += count
            sequences += encoded.sequences
            records += [counts["records"]] * len(encoded.sequences)
            full_lengths.append(encoded.full_length)
            counts["cut_targets"] += encoded.cut_targets
            if encoded.sequences:
                counts["records"] += 1
                counts["truncated"] += encoded.full_length > conversations.max_length
            else:
                counts["dropped"] += 1
                batch.lines.append(("", f"dropped {record.place}: {encoded.full_length:,} tokens, and no answer fits."))
        batch.columns = {"full_lengths": np.array(full_lengths)}
        if sequences:
            batch.columns |= {
                "ends": np.cumsum([len(ids) for ids, _ in sequences]),
                "tokens": np.concatenate([ids for ids, _ in sequences]),
                "is_target": np.concatenate([targets for _, targets in sequences]),
                "target_counts": np.array([np.count_nonzero(targets) for _, targets in sequences]),
                "records": np.array(records),
            }
        return batch

    def write(self, prepared: _Chats, store: Store) -> list[BadRecord]:
        counts = store.manifest.counts
        store.note_left_out([line for key, line in prepared.lines if not counts[key]])
        offsets = {"ends": store.length("tokens"), "records": counts["records"]}
        store.append(
            **{name: each + offsets[name] if name in offsets else each for name, each in prepared.columns.items()}
        )
        counts.update(prepared.counts)
        for key in [key for key in counts if key.startswith("ignored_key")][MOST_IGNORED_KEYS:]:
            del counts[key]
        return prepared.bad
