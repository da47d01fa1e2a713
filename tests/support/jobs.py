"""A job that is planned or set up, but not run."""

from dataclasses import replace

import torch

import glotta
from glotta.hardware.world import World
from glotta.planning.plan import make_plan
from glotta.training.setup import set_up


def plan_of(recipe, *overrides):
    return make_plan(glotta.load_recipe(recipe, overrides), World())


def segments_of(examples):
    return [tuple(segment.tokens.tolist()) for example in examples for segment in example.segments]


def everything_in(sources):
    return segments_of(source[index] for source in sources for index in range(len(source)))


def ready(recipe, *overrides):
    plan = plan_of(recipe, *overrides)
    return plan, set_up(plan, World())


def first_step_loss(stepper, batch):
    """Also leaves the batch's gradient on the weights, with no loss scale."""
    stepper = replace(stepper, loss_scale=None)
    return stepper.accumulate_gradients(stepper.objective.batch_units(batch, stepper.seed, 1), 1).loss


def assert_same_gradients(ours, plain):
    expected = {name: weight.grad for name, weight in plain.named_parameters() if weight.requires_grad}
    assert ours.strategy.trained.keys() == expected.keys()
    whole = torch.nn.utils.get_total_norm(expected.values())
    for name, weight in ours.strategy.trained.items():
        # A key's bias has a gradient of exactly zero, where a relative error means nothing.
        assert (weight.grad - expected[name]).norm() <= 1e-4 * expected[name].norm() + 1e-7 * whole, name
