"""Notes what the report will show, at the start of an attempt and at the run's end. Its failures are only warnings."""

from dataclasses import dataclass, field
from pathlib import Path

from glotta.console import log
from glotta.errors import first_line
from glotta.parallel import Strategy
from glotta.planning import Plan
from glotta.reporting import Answers
from glotta.runs import SavedCheckpoint
from glotta.training.describing import describe_data
from glotta.training.progress.sample_answers import answer, questions_for
from glotta.training.prompts import Prompt


@dataclass
class Witness:
    """For the main process alone: it says nothing to the others."""

    plan: Plan
    strategy: Strategy
    run: Path
    _prompts: list[Prompt] = field(default_factory=list)
    _answers: Answers = field(default_factory=Answers)

    def note_start(self, checkpoint: SavedCheckpoint | None) -> None:
        try:
            describe_data(self.plan).write(self.run)
        except Exception as error:
            log.warning("The report will not describe the data: %s", first_line(error))
        try:
            self._prompts, self._answers = questions_for(self.plan, self.strategy)
            if self._answers.why_none:
                log.info("The report will show no answers, since %s.", self._answers.why_none)
            self._note_before(checkpoint)
            self._answers.write(self.run)
        except Exception as error:  # a model can object to generating in any way
            log.warning("The report will lack the answers before training: %s", first_line(error))

    def note_end(self) -> None:
        if not self._prompts:
            return
        try:
            answers = answer(self.plan, self.strategy.objective.scorer, self._prompts)
            for exchange, after in zip(self._answers.exchanges, answers, strict=True):
                exchange.after = after
            self._answers.write(self.run)
        except Exception as error:
            log.warning("The report will lack the answers after training: %s", first_line(error))

    def _note_before(self, checkpoint: SavedCheckpoint | None) -> None:
        if checkpoint:  # the untrained model is gone, and its answers lie in the run that the checkpoint is from
            earlier = Answers.read(checkpoint.folder.parent.parent) or Answers()
            if not self._prompts:  # kept for a later attempt, under a strategy that can answer
                self._answers = earlier.model_copy(update={"why_none": self._answers.why_none})
            known = {exchange.prompt: exchange.before for exchange in earlier.exchanges}
            for exchange in self._answers.exchanges:
                exchange.before, exchange.after = known.get(exchange.prompt), None
        elif self._prompts:
            answers = answer(self.plan, self.strategy.objective.scorer, self._prompts)
            for exchange, before in zip(self._answers.exchanges, answers, strict=True):
                exchange.before = before
