"""Fills a source's token store, or finds it in the cache."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from glotta.console import Progress, log
from glotta.data.encoding.conversations import ConversationEncoder
from glotta.data.encoding.documents import DocumentEncoder
from glotta.data.encoding.writers import ChatWriter, TextWriter, Writer
from glotta.data.store import Kind, Store
from glotta.errors import UserError
from glotta.recipe import Data, Source, decided
from glotta.recipe import Kind as RecordKind
from glotta.records import (
    BadRecord,
    BadRecordPolicy,
    LeftOut,
    Record,
    Stamps,
    check_kind,
    is_spreadsheet,
    read_records,
    source_fingerprint,
    source_stamps,
)
from glotta.storage import cache_folder, explaining_full_disk, fingerprint
from glotta.tokenizer import RunTokenizer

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
    writer = _writer_for(kind, tokenizer, data)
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


def _writer_for(kind: Kind, tokenizer: RunTokenizer, data: Data) -> Writer:
    if kind == "text":
        return TextWriter(DocumentEncoder(tokenizer.encoder, *tokenizer.document_frame))
    assert tokenizer.chat
    conversations = ConversationEncoder(tokenizer.encoder, tokenizer.chat, decided(data.max_length), data.loss_on)
    return ChatWriter(conversations, takes_pairs=kind == "pairs")


def _fill(store: Store, source: Source, stamps: Stamps, writer: Writer, policy: BadRecordPolicy) -> None:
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
    batches = writer.map(partial(_prepared, writer), _batches(itertools.islice(items, consumed, None), writer))
    with Progress(f"Tokenizing {source.label}", total=1) as progress, closing(batches):
        for length, unreadable, prepared in batches:
            bad = (writer.write(prepared, store) if prepared else []) + unreadable
            for record in bad:
                policy.handle(record)
            fates = ["left_out" if isinstance(record, LeftOut) else "skipped" for record in bad]
            store.manifest.counts.update(fates)
            store.note_left_out([f"{fate.replace('_', ' ')} {each}" for fate, each in zip(fates, bad, strict=True)])
            consumed += length
            if store.length("tokens") - committed >= SHARD_TOKENS:
                require_unchanged()
                store.commit(consumed)
                committed = store.length("tokens")
            progress.update(fraction, f"{fraction:.0%}  {store.length('tokens'):,} tokens")
    require_unchanged()
    store.complete(consumed)


def _items(records: Iterable[Record | BadRecord], kind: Kind, writer: Writer) -> Iterator[Any]:
    """Yields the writer's items of each record, and bad records as they are."""
    record_kind = next(key for key, stored in _STORED_AS.items() if stored == kind)
    for record in records:
        checked = record if isinstance(record, BadRecord) else check_kind(record, record_kind)
        yield from [checked] if isinstance(checked, BadRecord) else writer.items(checked)


def _batches(items: Iterable[Any], writer: Writer) -> Iterator[list[Any]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += writer.batch_size // 64 if isinstance(item, BadRecord) else writer.size(item)
        if size >= writer.batch_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _prepared(writer: Writer, batch: list[Any]) -> tuple[int, list[BadRecord], Any]:
    """The batch's length, its bad records, and the writer's preparation of the others if there are any."""
    good = [item for item in batch if not isinstance(item, BadRecord)]
    return len(batch), [item for item in batch if isinstance(item, BadRecord)], writer.prepare(good) if good else None
