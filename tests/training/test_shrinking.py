"""A sharded run on one device starts again in the same process when it runs out of memory."""

import multiprocessing
import weakref
from unittest import mock

import pytest
import torch

import glotta
from glotta.fastpath.scorer import Scorer
from glotta.runs.folder import RunFolder
from glotta.training import run
from tests.support import tiny


@pytest.fixture(scope="module")
def apart():
    """Calls a function in another process, since the engines change theirs for good."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield lambda function, *arguments: pool.apply(function, arguments)


def train_starved(*arguments):
    """The first attempt fails as on a full GPU. Returns how many earlier weights each attempt found alive."""
    forward, build, weights, alive = Scorer.forward, run.set_up, [], []

    def failing(self, segments, *, summed):
        losses = forward(self, segments, summed=summed)
        if self.training and summed and len(alive) == 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return losses

    def counting(*given):
        alive.append(sum(weight() is not None for weight in weights))
        stepper = build(*given)
        weights.extend(map(weakref.ref, stepper.scorer.parameters()))
        return stepper

    with mock.patch.object(Scorer, "forward", failing), mock.patch.object(run, "set_up", counting):
        glotta.train(*arguments)
    return alive


@pytest.mark.parametrize("engine", ["strategy=fsdp", "deepspeed.stage=2", "deepspeed.stage=3"])
def test_the_first_attempts_model_is_gone_before_the_second_loads(recipe_for, tmp_path, apart, engine):
    expected = glotta.train(recipe := recipe_for(), [f"output={tmp_path / 'roomy'}"])
    assert apart(train_starved, recipe, [f"train.{engine}"]) == [0, 0]
    assert tiny.curve(tmp_path / "run") == pytest.approx(tiny.curve(expected), rel=1e-4)


def test_a_run_that_is_resumed_from_its_own_recipe_takes_the_lowered_budget(recipe_for, apart):
    run = RunFolder(glotta.train(recipe_for(train={"steps": 1})).folder)
    before = run.identity().recipe.train.micro_batch_tokens
    apart(train_starved, run.path / "recipe.yaml", ["train.steps=2", "train.strategy=fsdp"])
    assert run.identity().recipe.train.micro_batch_tokens <= before // 2
    assert "train.micro_batch_tokens" in run.identity().chosen
