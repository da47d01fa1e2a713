import random
from collections import Counter

import numpy as np
import pytest

from glotta.data.batching.microbatches import divide
from glotta.data.example import Segment
from glotta.data.shuffle import shuffled
from tests.support import tiny
from tests.support.jobs import everything_in, plan_of, segments_of


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000, 4097])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(shuffled(np.arange(size), size, 5)) == list(range(size))


def test_a_shuffle_puts_each_item_in_each_place_equally_often():
    firsts = Counter(int(shuffled(np.array([0]), 7, seed)[0]) for seed in range(2100))
    assert all(240 < firsts[item] < 360 for item in range(7))


def test_the_order_is_the_same_in_every_release():
    """A stored run resumes into this order."""
    assert shuffled(np.arange(10), 10, 42, 0, 0).tolist() == [6, 0, 5, 9, 4, 3, 7, 1, 8, 2]


def test_each_epoch_visits_each_example_once_in_a_new_order(recipe_for, tmp_path):
    tiny.write_jsonl(tmp_path / "text.jsonl", tiny.documents(9, words=100))
    plan = plan_of(recipe_for(tiny.chats(10), data={"train": ["data.jsonl", "text.jsonl"]}))
    steps = plan.inputs.order.steps_per_epoch
    first, second = (
        segments_of(example for step in range(start, start + steps) for example in plan.inputs.order.batch_at(step))
        for start in (1, steps + 1)
    )
    assert sorted(first) == sorted(second) == sorted(everything_in(plan.inputs.corpus.train))
    assert first != second


@pytest.mark.parametrize("records", [tiny.chats(40), tiny.documents(40)], ids=["chat", "text"])
@pytest.mark.parametrize("amount", ["0.25", "10"])
def test_validation_holds_out_whole_records(recipe_for, records, amount):
    recipe = recipe_for(records)
    whole, split = (plan_of(recipe, f"data.validation={each}").inputs.corpus for each in (0, amount))

    def records_in(sources):
        if "messages" in records[0]:
            return everything_in(sources)
        ids = np.concatenate(everything_in(sources))
        return [tuple(part) for part in np.split(ids, np.flatnonzero(ids == 0)[:-1] + 1)]

    assert len(records_in(split.validation)) == 10
    assert sorted(records_in(split.train) + records_in(split.validation)) == sorted(records_in(whole.train))
    (kept,) = split.train
    assert kept.target_tokens == sum(part.targets for index in range(len(kept)) for part in kept[index].segments)


def test_validation_holds_out_one_unbroken_span_of_a_single_document(recipe_for):
    recipe = recipe_for(tiny.documents(1, words=3000))
    whole, split = (plan_of(recipe, f"data.validation={each}").inputs.corpus for each in (0, 0.1))
    assert split.validation[0].tokens == round(0.1 * whole.train[0].tokens)
    joined = [np.concatenate(everything_in(part)).tolist() for part in (split.train + split.validation, whole.train)]
    assert joined[0] == joined[1]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_micro_batches_hold_each_unit_once_within_the_budget_and_equally_many_for_each_process(seed, padded):
    rng = random.Random(seed)
    units = [(Segment(*np.zeros((2, rng.choice([1, 5, 60, 300])))),) for _ in range(rng.randint(1, 40))]
    shares = divide(units, 128, processes := rng.randint(1, 4), padded=padded)
    assert len(shares) == processes
    assert len({len(share) for share in shares}) == 1
    batches = [batch for share in shares for batch in share if batch]
    assert sorted(id(unit) for batch in batches for unit in batch) == sorted(map(id, units))
    for lengths in ([len(segment) for (segment,) in batch] for batch in batches):
        assert len(lengths) == 1 or (max(lengths) * len(lengths) if padded else sum(lengths)) <= 128


def test_a_source_too_small_to_split_does_not_cost_the_others_their_validation(recipe_for, tmp_path):
    tiny.write_jsonl(tmp_path / "note.jsonl", tiny.documents(1))
    plan = plan_of(recipe_for(tiny.chats(100), data={"train": ["data.jsonl", "note.jsonl"], "validation": "auto"}))
    assert [(source.name, len(source)) for source in plan.inputs.corpus.validation] == [("data.jsonl", 2)]
