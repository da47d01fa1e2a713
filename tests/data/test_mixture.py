import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import glotta
from glotta.data.batching.mixture import Mixture
from glotta.data.holdout import whole
from glotta.data.store import Manifest, Store
from tests.support import tiny
from tests.support.jobs import everything_in, plan_of, segments_of


def mixture_of(recipe_for, tmp_path, sources, weights, **train):
    paths = [str(tiny.write_jsonl(tmp_path / f"{name}.jsonl", records)) for name, records in sources.items()]
    listed = [{"path": path, "weight": weight} for path, weight in zip(paths, weights, strict=True)]
    return recipe_for(data={"train": listed, "max_length": 128}, train=train)


def shares_over(plan, steps):
    seen = Counter()
    for step in range(1, steps + 1):
        batch = plan.inputs.order.batch_at(step)
        assert len(batch) == plan.job.recipe.train.batch_size
        for example in batch:
            seen[example.source] += example.tokens
    return [seen[source.name] / seen.total() for source in plan.inputs.corpus.train]


def test_half_the_tokens_come_from_short_documents_and_half_from_long_ones(recipe_for, tmp_path):
    sources = {"short": tiny.documents(300, words=10), "long": tiny.documents(9, words=1000)}
    plan = plan_of(mixture_of(recipe_for, tmp_path, sources, [1, 1]))
    assert shares_over(plan, 200) == pytest.approx([0.5, 0.5], abs=0.01)


def test_text_and_chat_mix_by_weights_that_need_normalizing(recipe_for, tmp_path):
    weights = [0.10, 0.08, 0.63, 0.06, 0.08, 0.06]
    sources = {f"s{n}": tiny.chats(40, n, 20) if n % 2 else tiny.documents(5 + 30 * n, seed=n) for n in range(6)}
    recipe = mixture_of(recipe_for, tmp_path, sources, weights, batch_size=8, steps=200)
    expected = pytest.approx([weight / sum(weights) for weight in weights], abs=0.01)
    assert shares_over(plan_of(recipe), 200) == expected
    assert [source.share for source in glotta.check(recipe).sources] == expected


def test_a_source_that_runs_out_is_reshuffled_and_repeats(recipe_for, tmp_path):
    plan = plan_of(mixture_of(recipe_for, tmp_path, {"small": tiny.chats(9), "large": tiny.documents(99)}, [1, 1]))
    drawn = [e for step in range(1, 30) for e in plan.inputs.order.batch_at(step) if e.source == "small.jsonl"]
    first, second = segments_of(drawn[:9]), segments_of(drawn[9:18])
    assert sorted(first) == sorted(second) == sorted(everything_in(plan.inputs.corpus.train[:1]))
    assert first != second


@pytest.mark.parametrize(("bound", "epochs"), [("train.epochs=2", 2), ("train.tokens=2e4", None)])
def test_a_mixture_is_bounded_by_tokens_or_by_epochs_of_all_its_tokens(recipe_for, tmp_path, bound, epochs):
    plan = plan_of(mixture_of(recipe_for, tmp_path, {"a": tiny.chats(50), "b": tiny.documents(200)}, [3, 7]), bound)
    tokens = sum(
        example.tokens for step in range(1, plan.job.calendar.steps + 1) for example in plan.inputs.order.batch_at(step)
    )
    expected = epochs * sum(source.tokens for source in plan.inputs.corpus.train) if epochs else 20_000
    assert tokens == pytest.approx(expected, rel=0.05)


def test_a_run_reports_the_share_the_passes_and_the_validation_loss_of_each_source(recipe_for, tmp_path, capsys):
    recipe = mixture_of(recipe_for, tmp_path, {"a": tiny.chats(20), "b": tiny.documents(20)}, [1, 1], steps=4)
    run = glotta.train(recipe, ["data.validation=0.2"])
    last, validation = tiny.metrics(run)[-1], tiny.metrics(run, "val_loss")[-1]
    assert sum(last["source_tokens"].values()) == last["tokens"]
    assert min(validation["val_sources"].values()) < validation["val_loss"] < max(validation["val_sources"].values())
    seen = last["source_tokens"]["b.jsonl"]
    assert f"b.jsonl: {seen:,} tokens, {seen / last['tokens']:.1%} of all" in capsys.readouterr().err


def sparse_source(folder, tokens, documents):
    folder.mkdir()
    ends = np.linspace(0, tokens, documents + 1, dtype=np.int64)[1:]
    ends.tofile(folder / "ends")
    with (folder / "tokens").open("wb") as file:
        file.truncate(2 * tokens)
    store = Store(folder, Manifest("text", "uint16", sizes={"tokens": 2 * tokens, "ends": ends.nbytes}))
    return whole(folder.name, store, 512)


def test_the_batch_of_step_one_million_comes_from_35_billion_tokens_without_the_batches_before_it(tmp_path):
    sources = [sparse_source(tmp_path / name, tokens, 1000) for name, tokens in [("a", 30 * 10**9), ("b", 5 * 10**9)]]
    batch = Mixture(sources, [0.75, 0.25], 512, seed=0).batch_at(1_000_000)
    assert Counter((example.source, example.tokens) for example in batch) == {("a", 512): 384, ("b", 512): 128}


@pytest.mark.parametrize("seed", range(5))
def test_no_source_ever_gives_back_a_slot(tmp_path, seed):
    rng = random.Random(seed)
    sources = [sparse_source(tmp_path / str(n), rng.randint(2, 3000), 1) for n in range(7)]
    mixture = Mixture(sources, [rng.random() ** 3 for _ in sources], 1, seed)
    for slots, (before, after) in enumerate(pairwise(map(mixture.drawn, range(400)))):
        assert sum(before) == slots
        assert sorted(np.subtract(after, before)) == [0] * 6 + [1]
