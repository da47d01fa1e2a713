"""Permutations that are computed, not stored: any position of any size costs the same."""

import numpy as np

_ROUNDS = 8


def random_words(count: int, *key: int) -> np.ndarray:
    """`count` random 64-bit words that depend on `key` alone, in every release of numpy."""
    return np.random.SeedSequence([len(key), *key]).generate_state(count, np.uint64)


def shuffled(positions: np.ndarray, size: int, *key: int) -> np.ndarray:
    """The values at `positions` in the random permutation of range(size) that `key` seeds.

    A Feistel network permutes the next power of four. Whatever lands outside the range goes through it again.
    """
    half = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    round_keys = random_words(_ROUNDS, *key)
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low_bits
        for round_key in round_keys:
            left, right = right, left ^ (scramble(right ^ round_key) & low_bits)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def scramble(words: np.ndarray) -> np.ndarray:
    """Hash each 64-bit word, with the finalizer of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
