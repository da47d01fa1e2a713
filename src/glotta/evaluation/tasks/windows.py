"""Cuts text into windows by bytes, so that models with different tokenizers get the same context and targets."""

from collections.abc import Iterator

import numpy as np

from glotta.data import NO_LOSS, Segment

WINDOW_BYTES = 2048


def windows_of(text: str, size: int = WINDOW_BYTES) -> Iterator[str]:
    """Split `text` into windows of at most `size` bytes of UTF-8, at character boundaries."""
    raw, start = text.encode(), 0
    while start < len(raw):
        window = raw[start : start + size].decode(errors="ignore")  # only its last character can be incomplete
        yield window
        start += len(window.encode())


def segments_of(ids: list[int], start_id: int, context: int | None) -> Iterator[Segment]:
    """Cut a window into segments that fit the context, as lm-eval does. Every token is a target exactly once."""
    tokens, size = np.array([start_id, *ids], np.int64), context or max(len(ids), 1)
    for first_target in range(0, len(ids), size):
        end = min(first_target + size, len(ids))
        start = max(end - size, 0)  # a short last piece looks back as far as the model can
        labels = tokens[start + 1 : end + 1].copy()
        labels[: first_target - start] = NO_LOSS
        yield Segment(tokens[start:end], labels)
