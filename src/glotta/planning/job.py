"""A resolved job: every decision about a run, as frozen values that can be sent to another process."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from glotta.optim import OptimizerSpec, Schedule
from glotta.parallel import StrategySpec
from glotta.planning.calendar import Calendar
from glotta.planning.estimates.memory import Footprint
from glotta.planning.inputs import Inputs
from glotta.planning.speed_options import SpeedOptions
from glotta.recipe import Recipe
from glotta.runs import Identity, hub


@dataclass(frozen=True)
class Job:
    recipe: Recipe  # with every "auto" resolved, as the run folder records it
    chosen: tuple[str, ...]  # the keys that were "auto"
    started: datetime
    hardware: str
    precision: str
    calendar: Calendar
    optimizer: OptimizerSpec
    schedule: Schedule
    strategy: StrategySpec
    micro_batch_tokens: int
    speed: SpeedOptions
    footprint: Footprint


class Plan(NamedTuple):
    """A job with the inputs that this process has opened for it."""

    job: Job
    inputs: Inputs

    def identity(self) -> Identity:
        """The identity that a resume is compared with. It fetches the base's weights, for their fingerprint."""
        job, started = self.job, self.job.started.isoformat(timespec="seconds")
        contents, files = self.inputs.fingerprints(), self.inputs.corpus.file_fingerprints()
        known = job.recipe, job.chosen, contents, job.calendar.steps, started, job.hardware
        return Identity(*known, file_fingerprints=files, commits=hub.commits())
