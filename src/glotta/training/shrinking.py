"""Lowering an automatic `micro_batch_tokens` when a pass runs out of memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from glotta.console import log
from glotta.data import MicroBatch
from glotta.hardware import is_out_of_memory, release_memory
from glotta.parallel import Restartable, Strategy
from glotta.recipe import decided
from glotta.runs import Identity, RunFolder

T = TypeVar("T")

_KEY = "train.micro_batch_tokens"


class Shrinker:
    """One plain process does the work again. Others cannot, since their peers or their engine are in mid-pass."""

    def __init__(self, strategy: Strategy, identity: Identity) -> None:
        self.identity = identity  # with the budget that is in force
        self.run: RunFolder | None = None  # where that is recorded for a resume, once the folder is open
        self._strategy = strategy
        self._running: MicroBatch | None = None
        strategy.objective.register_forward_pre_hook(self._note)

    def fitting(self, work: Callable[[], T]) -> T:
        """`work` runs micro-batches, and changes nothing but gradients."""
        can_redo, before = type(self._strategy) is Strategy, self.identity
        while True:
            self._running = None
            try:
                result = work()
                break
            except Exception as error:
                budget = self._smaller_budget() if is_out_of_memory(error) else 0
                if not budget or not (can_redo or self.run):
                    raise
            if not can_redo:  # out here, the error no longer holds the pass's tensors
                raise self._for_a_restart(budget)
            self._lower(budget)
            log.warning("Out of memory, so %s is lowered to %s, and the work is done again.", _KEY, f"{budget:,}")
            self._strategy.optimizer.zero_grad()
            release_memory()
        if self.run and self.identity is not before:
            self.run.record(self.identity, finished=False)
        return result

    def _note(self, objective: Any, arguments: tuple[MicroBatch]) -> None:
        (self._running,) = arguments

    def _smaller_budget(self) -> int:
        """Zero if the user has set the budget, or the micro-batch cannot be cut."""
        budget, running = decided(self._strategy.train.micro_batch_tokens), self._running
        if _KEY not in self.identity.chosen or (running is not None and len(running) < 2):
            return 0
        return min(budget, sum(len(segment) for unit in running for segment in unit) if running else budget) // 2

    def _lower(self, budget: int) -> None:
        self.identity = replace(self.identity, recipe=self.identity.recipe.with_values({_KEY: budget}))
        self._strategy.train = self.identity.recipe.train

    def _for_a_restart(self, budget: int) -> Restartable:
        def record() -> str:
            assert self.run
            self._lower(budget)
            self.run.record(self.identity, finished=False)
            return f"Out of memory, so {_KEY} is lowered to {budget:,}."

        return Restartable(self._strategy.world.by_the_first("shrinking", record))
