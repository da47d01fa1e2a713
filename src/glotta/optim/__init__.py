"""Optimizers, learning rate schedules and loss scaling."""

from glotta.optim.loss_scale import LossScale
from glotta.optim.optimizers import OptimizerSpec, make_optimizer
from glotta.optim.schedules import Schedule

__all__ = ["LossScale", "OptimizerSpec", "Schedule", "make_optimizer"]
