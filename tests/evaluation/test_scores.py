"""Seeded simulations: a 95% interval holds the true value in 93 to 97% of samples."""

import numpy as np
import pytest
from sacrebleu.metrics import CHRF
from scipy import stats

from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import Score, ratio, share
from glotta.internals import chrf

POPULATION = 20_000


def shares(rng, first, second):
    """Two models that find the same examples hard."""
    ease = rng.normal(size=POPULATION)
    return [share(0.8 * ease + 0.6 * rng.normal(size=POPULATION) < stats.norm.ppf(rate)) for rate in (first, second)]


def losses(rng):
    sizes, hardness = rng.integers(50, 2000, POPULATION), rng.lognormal(0, 0.2, POPULATION)
    nats = (sizes * hardness * rng.normal(mean, 0.05, POPULATION) for mean in (1.0, 0.98))
    return [ratio(np.stack([each, sizes], axis=1), is_cost=True) for each in nats]


def translations(rng):
    words = ["".join(rng.choice(list("abcdefghij"), rng.integers(2, 8))) for _ in range(300)]
    references = [list(rng.choice(words, rng.integers(4, 30))) for _ in range(1000)]
    hardness = rng.beta(4, 4, len(references))

    def score(skill):
        made = [
            [rng.choice(words) if rng.random() * skill < hard else word for word in each]
            for each, hard in zip(references, hardness, strict=True)
        ]
        return Score(np.array(chrf.statistics([*map(" ".join, made)], [*map(" ".join, references)]), float), chrf.score)

    return score(1.0), score(1.1)


@pytest.mark.parametrize(
    ("make", "size", "populations"),
    [
        pytest.param(lambda rng: shares(rng, *rng.uniform(0.3, 0.9, 2)), 200, 20, id="accuracy"),
        pytest.param(lambda rng: shares(rng, *rng.uniform(0.2, 0.9, 2)), 32, 20, id="few-answers"),
        pytest.param(lambda rng: shares(rng, *rng.uniform(0.02, 0.1, 2)), 200, 20, id="rare"),
        pytest.param(losses, 40, 2, id="bits-per-byte"),
        pytest.param(translations, 32, 1, id="chrf"),
    ],
)
def test_intervals_of_scores_and_of_differences_cover_the_truth(make, size, populations):
    """Counts are whole, so a share's coverage swings around 95% with its true value, which therefore varies."""
    rng, covered = np.random.default_rng(0), []
    for first, second in (make(rng) for _ in range(populations)):
        truths = first.value, second.value - first.value
        for chosen in rng.integers(len(first.statistics), size=(max(100, 1000 // populations), size)):
            found = first.among(chosen).interval(), second.among(chosen).minus(first.among(chosen))[1]
            covered.append([low <= truth <= high for truth, (low, high) in zip(truths, found, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.02)


def test_the_sums_of_chrf_statistics_give_sacrebleus_own_score():
    made, wanted = ["Он бежит домой.", "", "猫が好き"], ["Он идёт домой!", "Нет.", "猫が好きです"]
    summed = np.sum(chrf.statistics(made, wanted), axis=0)
    assert chrf.score(summed) == CHRF(word_order=2).corpus_score(made, [wanted]).score


def test_a_verdict_minds_which_way_is_better_and_only_the_examples_that_both_models_scored():
    def outcome(hits):
        return Outcome({"accuracy": share(hits), "loop_rate": share(hits, is_cost=True)})

    first, second = outcome([False] * 20 + [True] * 30), outcome([True] * 20 + [None] * 30)
    found = second.evaluation("b", first).differences
    assert (found["accuracy"]["value"], [each["verdict"] for each in found.values()]) == (1, ["better", "worse"])
    assert first.evaluation("a", first).differences["accuracy"]["verdict"] == "no clear difference"


def test_one_example_has_no_interval_in_json():
    assert Outcome({"loss": ratio([(2, 1)], is_cost=True)}).evaluation("a").to_json()["intervals"] == {
        "loss": [None, None]
    }


def test_three_examples_give_no_verdict_and_no_impossible_interval():
    first, second = (Outcome({"accuracy": share([hit] * 3)}) for hit in (False, True))
    found = second.evaluation("b", first).differences["accuracy"]
    assert (found["high"], found["verdict"]) == (1, "no clear difference")
