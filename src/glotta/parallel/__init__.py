"""Launching several processes, and the strategies that spread training over them."""

from glotta.parallel.choice import make_strategy, obstacle, require_possible
from glotta.parallel.failures import Restartable, Stopped, sharing_failure
from glotta.parallel.launcher import die_with_launcher, launch
from glotta.parallel.state import Piece, StateReader, write_pieces
from glotta.parallel.strategy import Rescaling, Strategy

__all__ = [
    "Piece",
    "Rescaling",
    "Restartable",
    "StateReader",
    "Stopped",
    "Strategy",
    "die_with_launcher",
    "launch",
    "make_strategy",
    "obstacle",
    "require_possible",
    "sharing_failure",
    "write_pieces",
]
