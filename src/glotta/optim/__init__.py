"""Optimizers, learning rate schedules and loss scaling."""

from glotta.optim.loss_scale import LossScale
from glotta.optim.optimizers import make_optimizer
from glotta.optim.schedules import learning_rate

__all__ = ["LossScale", "learning_rate", "make_optimizer"]
