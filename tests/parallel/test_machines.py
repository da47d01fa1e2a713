"""Two machines of two processes on loopback, each with one sharded copy of the model, against one plain process."""

import pytest
import torch

import glotta
from tests.support import tiny
from tests.support.processes import all_reduces_of_two_micro_batches, figure_of, observed, run_under_torchrun
from tests.support.strategies import Runs, assert_same_curve

pytestmark = pytest.mark.slow

JOBS = ["full", "muon", "lora"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("machines"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTTA_CACHE", str(runs.folder / "cache"))
        jobs = [runs.job(job, "fsdp") for job in JOBS]
        jobs += [runs.job("muon", "fsdp", "continued", start=runs.plain("muon"))]
        jobs += [observed(all_reduces_of_two_micro_batches, runs.job("full", "fsdp", "observed"))]
        assert "under FSDP2, as 2 replicas of 2 shards." in run_under_torchrun(2, jobs, runs.folder, machines=2)
    return runs


@pytest.mark.parametrize("job", JOBS)
def test_the_curve_and_the_model_are_those_of_one_plain_process(runs, job):
    run, expected = runs.path(job, "fsdp"), runs.plain(job)
    assert_same_curve(run, expected)
    ours, theirs = tiny.saved_weights(run), tiny.saved_weights(expected)
    assert torch.cat([(ours[name] - theirs[name]).flatten() for name in theirs]).abs().mean() < 1e-5


def test_replicas_continue_the_run_of_one_process(runs):
    assert_same_curve(runs.path("muon", "fsdp", "continued"), runs.plain("muon"))


def test_one_replica_writes_a_checkpoint_that_one_process_continues(runs):
    job = runs.job("full", "plain", "continued", start=runs.path("full", "fsdp"))
    assert sorted(file.name[:10] for file in job["from_checkpoint"].glob("state-*")) == ["state-0000", "state-0001"]
    assert_same_curve(glotta.train(**job).folder, runs.plain("full"))


def test_replicas_exchange_gradients_after_the_last_micro_batch_only(runs):
    assert figure_of(runs.path("full", "fsdp", "observed")) == [0, 3]  # two layers and the rest
