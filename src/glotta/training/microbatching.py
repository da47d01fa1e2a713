"""Cutting a batch into micro-batches, and making those smaller when a pass runs out of memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from glotta.console import log
from glotta.data import MicroBatch, Unit, divide
from glotta.fastpath import Scorer
from glotta.hardware import World, is_out_of_memory, release_memory
from glotta.parallel import Restartable, Strategy
from glotta.runs import Identity, RunFolder

T = TypeVar("T")

_KEY = "train.micro_batch_tokens"


@dataclass
class MicroBatcher:
    world: World
    scorer: Scorer  # whose path decides how examples lie in a micro-batch
    budget: int  # the tokens in one

    def cut(self, units: list[Unit], *, are_own: bool = False) -> list[MicroBatch]:
        """Cut `units` into this process's micro-batches. All processes pass the same units, unless they `are_own`.

        Every process gets equally many micro-batches, so some may be empty.
        """
        path, world = self.scorer.path, self.world
        # Where each segment is a pass of its own, equally many micro-batches must mean equally many passes.
        budget = 1 if path.layout == "alone" else self.budget
        cut = partial(divide, units, budget, padded=path.layout != "packed", shared=path.shares_prefixes)
        if not are_own:
            return cut(world.size)[world.rank]
        (own,) = cut(1)
        return own + [[] for _ in range(max(world.gather(len(own))) - len(own))]


class MemoryGuard:
    """Halves an automatic budget when a pass runs out of memory, and records the new one for a resume.

    One plain process then does the work again. Others restart from the checkpoint, since their peers or their engine
    are in mid-pass.
    """

    def __init__(self, batcher: MicroBatcher, strategy: Strategy, identity: Identity) -> None:
        self.identity = identity  # with the budget that is in force
        self.folder: RunFolder | None = None  # where that is recorded, once the folder is open
        self._batcher, self._strategy = batcher, strategy
        self._running: MicroBatch | None = None
        strategy.loss.register_forward_pre_hook(self._note)

    def run(self, work: Callable[[], T]) -> T:
        """Call `work`, which runs micro-batches and changes nothing but gradients, and handle a lack of memory."""
        can_redo, before = type(self._strategy) is Strategy, self.identity
        while True:
            self._running = None
            try:
                result = work()
                break
            except Exception as error:
                budget = self._smaller_budget() if is_out_of_memory(error) else 0
                if not budget or not (can_redo or self.folder):
                    raise
            if not can_redo:  # out here, the error no longer holds the pass's tensors
                raise self._for_a_restart(budget)
            self._lower(budget)
            log.warning("Out of memory, so %s is lowered to %s, and the work is done again.", _KEY, f"{budget:,}")
            self._strategy.optimizer.zero_grad()
            release_memory()
        if self.folder and self.identity is not before:
            self.folder.record(self.identity, finished=False)
        return result

    def _note(self, module: Any, arguments: tuple[MicroBatch]) -> None:
        (self._running,) = arguments

    def _smaller_budget(self) -> int:
        """Half of what did not fit, or zero if the user has set the budget or the micro-batch cannot be cut."""
        budget, running = self._batcher.budget, self._running
        if _KEY not in self.identity.chosen or (running is not None and len(running) < 2):
            return 0
        return min(budget, sum(len(segment) for unit in running for segment in unit) if running else budget) // 2

    def _lower(self, budget: int) -> None:
        self._batcher.budget = budget
        self.identity = replace(self.identity, recipe=self.identity.recipe.with_values({_KEY: budget}))

    def _for_a_restart(self, budget: int) -> Restartable:
        def record() -> str:
            assert self.folder
            self._lower(budget)
            self.folder.record(self.identity, finished=False)
            return f"Out of memory, so {_KEY} is lowered to {budget:,}."

        return Restartable(self._batcher.world.by_the_first("shrinking", record), "Run the same command to resume.")
