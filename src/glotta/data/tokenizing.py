"""Fills a source's token store, or finds it in the cache."""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock, Timeout

from glotta.console import Progress, log
from glotta.data.conversations import ConversationEncoder
from glotta.data.documents import DocumentEncoder, Piece
from glotta.data.notes import template_faults
from glotta.data.store import Kind, Store
from glotta.errors import UserError
from glotta.recipe import Data, Source, decided
from glotta.recipe import Kind as RecordKind
from glotta.records import (
    BadRecord,
    BadRecordPolicy,
    Conversation,
    Document,
    LeftOut,
    Pair,
    Record,
    Stamps,
    check_kind,
    is_spreadsheet,
    read_records,
    source_fingerprint,
    source_stamps,
)
from glotta.storage import cache_folder, explaining_full_disk, fingerprint
from glotta.tokenizer import RunTokenizer, TemplateRefusal

_VERSION = 3  # raise it whenever the same input would be stored differently
SHARD_TOKENS = 1 << 23
_STORED_AS: dict[RecordKind, Kind] = {"document": "text", "conversation": "chat", "pair": "pairs"}


def source_kind(source: Source, data: Data) -> Kind:
    """Returns the kind of the source's first usable record, which is the kind of the whole source."""
    policy = _policy(data)
    for record in policy.usable(read_records(source)):
        return _STORED_AS[record.kind]
    if policy.first:
        raise policy.nothing_usable(source.path)
    raise UserError(f"{source.path} is empty: it holds no records.", "Give a source with data in it.")


def _policy(data: Data) -> BadRecordPolicy:
    """Returns a policy that logs nothing: the store lists what is skipped, so that a cached store reports it too."""
    return BadRecordPolicy(data.on_bad_record == "skip", "set data.on_bad_record=skip", quiet=True)


def tokenize(source: Source, kind: Kind, tokenizer: RunTokenizer, data: Data) -> Store:
    """Returns the source's token store, from the cache or newly filled. As `chat`, a pair gives its chosen answer."""
    writer: _Writer = _TextWriter.of(tokenizer) if kind == "text" else _ChatWriter.of(tokenizer, data)
    stamps = source_stamps(source)  # before the hash, so that no change falls between the two
    key = fingerprint(
        _VERSION,
        content := source_fingerprint(source),
        source.model_dump(exclude={"path", "name", "weight", "teacher", "teacher_weight"}, exclude_none=True),
        kind,
        data.on_bad_record,
        data.special_tokens,
        tokenizer.encoder.pipeline_fingerprint,
        tokenizer.tokenizer.special_tokens_map,
        writer.settings(),
    )
    folder = cache_folder("tokens") / key
    if (store := Store.open(folder, kind, tokenizer.encoder.dtype)).is_complete:
        return store
    with _wait_for_lock(folder, source), explaining_full_disk(folder.parent, "Free space, or set GLOTTA_CACHE."):
        store = Store.open(folder, kind, tokenizer.encoder.dtype)
        if not store.is_complete:
            if store.was_damaged:
                log.warning("The cached tokens of %s are damaged, and are made again.", source.label)
            store.manifest.source = content
            store.manifest.counts["from_spreadsheet"] = int(is_spreadsheet(source))
            _fill(store, source, stamps, writer, _policy(data))
    return store


def _wait_for_lock(folder: Path, source: Source) -> Any:
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to tokenize %s.", source.label)
        return lock.acquire()


class _Writer(Protocol):
    """Tokenizes one kind of record into a store."""

    batch_size: int

    def settings(self) -> Any:
        """Returns everything besides the tokenizer that decides what is stored."""

    def items(self, record: Any) -> Iterable[Any]:
        """Returns a record as items of bounded size."""

    def size(self, item: Any) -> int: ...

    def prepare(self, items: list[Any]) -> Any:
        """Does the part of the work that can run in a thread, beside that on other batches."""

    def write(self, prepared: Any, store: Store) -> list[BadRecord]:
        """Appends the items, and returns those that proved unusable."""


def _fill(store: Store, source: Source, stamps: Stamps, writer: _Writer, policy: BadRecordPolicy) -> None:
    """Tokenizes the source into the store, from where an earlier process stopped."""
    consumed, committed, fraction = store.manifest.consumed, store.length("tokens"), 0.0
    if consumed:
        log.info("Tokenizing %s continues after the %s tokens that are already stored.", source.label, f"{committed:,}")

    def on_progress(done: float) -> None:
        nonlocal fraction
        fraction = done

    def require_unchanged() -> None:  # or the new content would be cached under the old content's hash
        if source_stamps(source) != stamps:
            problem = f"{source.path} changed while it was being tokenized."
            raise UserError(problem, "Run this again when nothing is writing to it.")

    items = _items(read_records(source, on_progress), store.manifest.kind, writer)
    with Progress(f"Tokenizing {source.label}", total=1) as progress:
        for batch, prepared in _prepared_ahead(_batches(itertools.islice(items, consumed, None), writer), writer):
            bad = [item for item in batch if isinstance(item, BadRecord)]
            if prepared:
                bad = writer.write(prepared.result(), store) + bad
            for record in bad:
                policy.handle(record)
            fates = ["left_out" if isinstance(record, LeftOut) else "skipped" for record in bad]
            store.manifest.counts.update(fates)
            _note_left_out(store, [f"{fate.replace('_', ' ')} {each}" for fate, each in zip(fates, bad, strict=True)])
            consumed += len(batch)
            if store.length("tokens") - committed >= SHARD_TOKENS:
                require_unchanged()
                store.commit(consumed)
                committed = store.length("tokens")
            progress.update(fraction, f"{fraction:.0%}  {store.length('tokens'):,} tokens")
    require_unchanged()
    store.complete(consumed)


def _items(records: Iterable[Record | BadRecord], kind: Kind, writer: _Writer) -> Iterator[Any]:
    """Yields the writer's items of each record, and bad records as they are."""
    record_kind = next(key for key, stored in _STORED_AS.items() if stored == kind)
    for record in records:
        checked = record if isinstance(record, BadRecord) else check_kind(record, record_kind)
        yield from [checked] if isinstance(checked, BadRecord) else writer.items(checked)


def _batches(items: Iterable[Any], writer: _Writer) -> Iterator[list[Any]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += writer.batch_size // 64 if isinstance(item, BadRecord) else writer.size(item)
        if size >= writer.batch_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _prepared_ahead(batches: Iterable[list[Any]], writer: _Writer) -> Iterator[tuple[list[Any], Future[Any] | None]]:
    """Yields each batch with its preparation, one batch ahead: the tokenizer would idle while Python reads."""
    started: deque[tuple[list[Any], Future[Any] | None]] = deque()
    with ThreadPoolExecutor(2) as pool:
        for batch in batches:
            good = [item for item in batch if not isinstance(item, BadRecord)]
            started.append((batch, pool.submit(writer.prepare, good) if good else None))
            if len(started) == 2:
                yield started.popleft()
        yield from started


def _note_left_out(store: Store, lines: list[str]) -> None:
    if lines:
        text = "".join(line.replace("\n", " ") + "\n" for line in lines)
        store.append(left_out=np.frombuffer(text.encode(errors="backslashreplace"), np.uint8))


@dataclass
class _TextWriter:
    documents: DocumentEncoder
    batch_size = 1 << 20  # characters

    @classmethod
    def of(cls, tokenizer: RunTokenizer) -> "_TextWriter":
        return cls(DocumentEncoder(tokenizer.encoder, *tokenizer.document_frame))

    def settings(self) -> Any:
        return self.documents.opening, self.documents.closing

    def items(self, record: Document) -> Iterable[Piece]:
        return self.documents.pieces(record)

    def size(self, item: Piece) -> int:
        return len(item.text) + 64  # each text costs the tokenizer some memory, however short it is

    def prepare(self, items: list[Piece]) -> tuple[np.ndarray, np.ndarray, Counter[str]]:
        return self.documents.encode(items)

    def write(self, prepared: tuple[np.ndarray, np.ndarray, Counter[str]], store: Store) -> list[BadRecord]:
        ids, ends, notes = prepared
        store.append(ends=store.length("tokens") + ends, tokens=ids)
        store.manifest.counts.update(notes, records=len(ends))
        return []


@dataclass
class _ChatWriter:
    conversations: ConversationEncoder
    batch_size = 256

    @classmethod
    def of(cls, tokenizer: RunTokenizer, data: Data) -> "_ChatWriter":
        assert tokenizer.chat
        return cls(ConversationEncoder(tokenizer.encoder, tokenizer.chat, decided(data.max_length), data.loss_on))

    def settings(self) -> Any:
        return self.conversations.chat.template, self.conversations.max_length, self.conversations.loss_on

    def items(self, record: Conversation | Pair) -> Iterable[Conversation | Pair]:
        return [record]

    def size(self, item: Conversation | Pair) -> int:
        return 1

    def prepare(self, items: list[Conversation | Pair]) -> list[Conversation | Pair]:
        return items  # templates run in Python, which a thread would not speed up

    def write(self, prepared: list[Conversation | Pair], store: Store) -> list[BadRecord]:
        counts, bad, lines = store.manifest.counts, [], []
        sequences, records, full_lengths = [], [], []
        for record in prepared:
            if isinstance(record, Pair) and store.manifest.kind == "chat":
                record = record.as_conversation()
                counts["chosen_only"] += 1
            try:
                encoded = self.conversations.encode(record)
            except TemplateRefusal as refusal:
                bad.append(BadRecord(record.place, str(refusal)))
                continue
            firsts = Counter(key for key in +encoded.notes if not (counts[key] or key.startswith("ignored_key")))
            lines += [f"{record.place} is the first of the {fault}." for fault, _ in template_faults(firsts)]
            sequences += encoded.sequences
            records += [counts["records"]] * len(encoded.sequences)
            full_lengths.append(encoded.full_length)
            counts.update(encoded.notes, cut_targets=encoded.cut_targets)
            if encoded.sequences:
                counts.update(records=1, truncated=int(encoded.full_length > self.conversations.max_length))
            else:
                counts["dropped"] += 1
                lines.append(f"dropped {record.place}: {encoded.full_length:,} tokens, and no answer fits.")
        _note_left_out(store, lines)
        store.append(full_lengths=np.array(full_lengths))
        if sequences:
            store.append(
                ends=store.length("tokens") + np.cumsum([len(ids) for ids, _ in sequences]),
                tokens=np.concatenate([ids for ids, _ in sequences]),
                is_target=np.concatenate([targets for _, targets in sequences]),
                target_counts=np.array([targets.sum() for _, targets in sequences]),
                records=np.array(records),
            )
        return bad
