"""Splitting a store into a part to train on and a part to validate on."""

import numpy as np

from glotta.data.shuffle import shuffled
from glotta.data.store import Store
from glotta.data.views import Conversations, Examples, Windows

_FEW_DOCUMENTS = 10
_STREAM = 1  # keeps this choice independent of the training order, which uses the same seed


def whole(name: str, store: Store, max_length: int) -> Examples:
    """All of a store as examples, with nothing held out."""
    if store.manifest.kind == "text":
        return Windows(name, store, np.array([0]), np.array([len(store.tokens)]), max_length)
    return Conversations(name, store, np.arange(len(store.ends)))


def hold_out(name: str, store: Store, max_length: int, amount: float, seed: int) -> tuple[Examples, Examples]:
    """Split a store into training examples and validation examples.

    `amount`, the size of the validation part, is a fraction, or from 1 up a count: of records, or of windows where
    documents are few.
    """
    records = store.manifest.counts["records"]
    count = round(amount * records) if amount < 1 else int(amount)
    if store.manifest.kind != "text":
        is_held = np.isin(store.column("records"), _choose(max(count, 1), records, seed))
        return Conversations(name, store, np.flatnonzero(~is_held)), Conversations(name, store, np.flatnonzero(is_held))

    total = len(store.tokens)
    if records >= _FEW_DOCUMENTS and 0 < count < records:
        held = _choose(count, records, seed)
        starts, stops = np.where(held > 0, store.ends[held - 1], 0), store.ends[held]
    else:
        span = round(amount * total) if amount < 1 else count * max_length
        starts, stops = np.array([max(total - max(span, 3), 0)]), np.array([total])
    kept_starts, kept_stops = np.append(0, stops), np.append(starts, total)
    filled = kept_starts < kept_stops
    training = Windows(name, store, kept_starts[filled], kept_stops[filled], max_length)
    return training, Windows(name, store, starts, stops, max_length)


def _choose(count: int, total: int, seed: int) -> np.ndarray:
    return np.sort(shuffled(np.arange(min(count, total)), total, seed, _STREAM))
