import numpy as np
import pytest

from glotta.data.batching.microbatches import divide
from glotta.data.batching.prefixes import distinct_tokens, lay_out
from glotta.data.example import Segment


def family(seed):
    """Segments that branch off one another, among them twins, and some that are the beginning of another."""
    rng, rows = np.random.default_rng(seed), [[]]
    for _ in range(rng.integers(1, 12)):
        parent = rows[rng.integers(len(rows))]
        kept = parent[: rng.choice([len(parent), rng.integers(len(parent) + 1)])]
        rows.append(kept + rng.integers(300, size=rng.choice([0, 1, 9, 30])).tolist() or [0])
    return [Segment(np.array(row), np.array(row)) for row in rows[1:]]


@pytest.mark.parametrize("share", [True, False])
def test_each_segment_finds_its_tokens_and_positions_in_the_row(share):
    for segments in map(family, range(200)):
        row = lay_out(segments, share=share)
        assert len(row.tokens) == (distinct_tokens(segments) if share else sum(map(len, segments)))
        for segment, places in zip(segments, row.places, strict=True):
            assert row.tokens[places].tolist() == segment.tokens.tolist()
            assert row.positions[places].tolist() == list(range(len(segment)))
        own = [row.places[index][-length:] for index, length in zip(row.order, row.own_lengths, strict=True)]
        assert np.concatenate(own).tolist() == list(range(len(row.tokens)))


@pytest.mark.parametrize("processes", [1, 3])
def test_micro_batches_hold_each_unit_once_and_keep_to_the_budget(processes):
    for seed, segments in enumerate(map(family, range(200))):
        budget = 20 + seed % 90
        shares = divide([(segment,) for segment in segments], budget, processes, padded=False, shared=True)
        rows = [[segment for (segment,) in micro_batch] for share in shares for micro_batch in share]
        assert len({len(share) for share in shares}) == 1
        assert sorted(id(segment) for row in rows for segment in row) == sorted(map(id, segments))
        assert all(len(row) <= 1 or distinct_tokens(row) <= budget for row in rows)


def test_examples_with_the_same_system_prompt_meet_in_one_micro_batch():
    rows = [np.array([n % 2] * 100 + [10 + n] * 10) for n in range(8)]
    (share,) = divide([(Segment(row, row),) for row in rows], 200, 1, padded=False, shared=True)
    assert [distinct_tokens([segment for (segment,) in micro_batch]) for micro_batch in share] == [140, 140]
