"""Reports a run's progress to metrics.jsonl, the trackers and the progress bar."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from glotta.console import Progress, log
from glotta.data import Corpus
from glotta.evaluation import Outcome, Totals, shown
from glotta.planning import Plan
from glotta.runs import Identity, Metrics, MetricsFile, Position, RunFolder
from glotta.training.progress.trackers import Tracker, open_trackers, scalars_of
from glotta.training.progress.utilization import Utilization
from glotta.training.step import Stepper, Update


@dataclass(frozen=True)
class Monitor:
    steps: int
    every: int  # the steps between two logged ones
    may_be_kept: Callable[[int], bool]  # whether keep_best may choose a step, which is then logged too
    corpus: Corpus
    test_files: dict[str, str]  # the fingerprint of each file of eval
    has_perplexity: bool
    file: MetricsFile | None  # None on all but the main process
    trackers: list[Tracker]
    progress: Progress
    utilization: Utilization

    def step(self, position: Position, totals: Totals, update: Update) -> None:
        step, work = position.step, self.utilization.last
        mfu = self.utilization.of(work)
        is_logged = step in (1, self.steps) or step % self.every == 0 or update.skipped or self.may_be_kept(step)
        if is_logged:
            metrics: Metrics = {"step": step, "loss": totals.loss, **totals.metrics}
            metrics |= {"lr": update.learning_rate, "grad_norm": update.grad_norm}
            metrics |= {"tokens": position.tokens, "seconds": round(position.seconds, 4), "flops": work.operations}
            if len(self.corpus.train) > 1:
                metrics["source_tokens"] = dict(position.source_tokens)
            self._record(metrics | ({"skipped": True} if update.skipped else {}), mfu=mfu)
        speed = f"{position.tokens / position.seconds:,.0f} tokens/s  MFU {mfu:.0%}"
        self.progress.update(step, f"step {step:,}/{self.steps:,}  {_losses(totals)}  {speed}", keep=is_logged)

    def validation(self, step: int, by_source: dict[str, Totals]) -> None:
        totals = sum(by_source.values(), Totals())
        metrics: Metrics = {"step": step, "val_loss": totals.loss}
        metrics |= {f"val_{name}": value for name, value in totals.metrics.items()}
        line = _losses(totals)
        if self.has_perplexity:
            metrics["val_perplexity"] = totals.perplexity
            line += f"  perplexity {totals.perplexity:,.2f}"
        if totals.bytes:
            metrics["val_bits_per_byte"] = totals.bits_per_byte
            line += f"  {totals.bits_per_byte:.3f} bits per byte"
        if len(by_source) > 1:
            metrics["val_sources"] = {name: each.loss for name, each in by_source.items()}
            line += "".join(f"\n  {name}: loss {each.loss:.4f}" for name, each in by_source.items())
        self._record(metrics)
        log.info("Validation at step %s  %s", f"{step:,}", line)

    def tests(self, step: int, outcomes: dict[str, Outcome]) -> None:
        metrics: Metrics = {"step": step}
        for name, outcome in outcomes.items():
            for key, score in outcome.scores.items():
                metrics.setdefault(f"eval_{key}", {})[name] = score.value
            metrics.setdefault("eval_files", {})[name] = self.test_files[name]
            accuracy = outcome.scores["accuracy"]
            figures = (
                shown("accuracy", each)
                for each in (accuracy.value, *accuracy.interval(), outcome.chance["accuracy"].value)
            )
            log.info("Accuracy at step %s on %s  %s (%s to %s)  chance %s", f"{step:,}", name, *figures)
        self._record(metrics)

    def summary(self, position: Position) -> None:
        for source in self.corpus.train:
            seen = position.source_tokens[source.name]
            share, passes = seen / position.tokens, seen / source.tokens
            log.info("%s: %s tokens, %.1f%% of all, %.2f passes.", source.name, f"{seen:,}", 100 * share, passes)
        if (work := self.utilization.total).seconds:
            mean, peak = self.utilization.of(work), f"{self.utilization.peak / 1e9:,.0f}"
            log.info("Model FLOP utilization: %.0f%% of a measured peak of %s GFLOP/s.", 100 * mean, peak)
        if not self.corpus.validation:
            log.info(
                "There is no validation data, and so no held-out loss or perplexity. Set data.validation to measure it."
            )

    def _record(self, metrics: Metrics, **timings: float) -> None:
        if self.file:  # without timings, so that the file of a repeated run differs in nothing but `seconds`
            self.file.append(metrics)
        for tracker in self.trackers:
            tracker.log(metrics["step"], scalars_of(metrics | timings))


def _losses(totals: Totals) -> str:
    metrics = "".join(f"  {name.replace('_', ' ')} {value:.3f}" for name, value in totals.metrics.items())
    return f"loss {totals.loss:.4f}{metrics}"


@contextmanager
def monitoring(plan: Plan, stepper: Stepper, identity: Identity, run: RunFolder, step: int) -> Iterator[Monitor]:
    """A monitor for the steps after `step`, whose trackers and progress bar are closed on leaving."""
    job, inputs = plan
    steps, is_main = job.calendar.steps, stepper.world.is_main
    shares = stepper.scorer.path.shares_prefixes
    utilization = Utilization(stepper.world, job.footprint.costs, job.strategy.dtype, shares_prefixes=shares)
    with ExitStack() as stack:
        opened = open_trackers(identity, run.path, step + 1 if step else 0) if is_main else ()
        yield Monitor(
            steps=steps,
            every=job.recipe.log.every,
            may_be_kept=lambda step: job.recipe.checkpoint.keep_best and job.calendar.validates_at(step),
            corpus=inputs.corpus,
            test_files={name: test.fingerprint for name, test in inputs.tests.items()},
            has_perplexity=inputs.objective.has_perplexity,
            file=run.metrics if is_main else None,
            trackers=[stack.enter_context(closing(tracker)) for tracker in opened],
            progress=stack.enter_context(Progress("Training", steps, step)),
            utilization=utilization,
        )
