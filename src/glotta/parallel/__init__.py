"""Launching several processes, and the strategies that spread training over them."""

from glotta.parallel.choice import make_strategy
from glotta.parallel.failures import Restartable, Stopped, sharing_failure
from glotta.parallel.launcher import die_with_launcher, launch, launched_work
from glotta.parallel.state import Piece, StateReader, write_pieces
from glotta.parallel.strategy import Rescaling, Strategy, StrategySpec

__all__ = [
    "Piece",
    "Rescaling",
    "Restartable",
    "StateReader",
    "Stopped",
    "Strategy",
    "StrategySpec",
    "die_with_launcher",
    "launch",
    "launched_work",
    "make_strategy",
    "sharing_failure",
    "write_pieces",
]
