"""What a run tells the world as it goes: metrics.jsonl, the trackers and the progress bar."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from glotta.console import Progress, log
from glotta.evaluation.loss import Score
from glotta.planning import Plan
from glotta.runs import Identity, Metrics, MetricsFile, Position, RunFolder
from glotta.training.progress.trackers import Tracker, open_trackers, scalars_of
from glotta.training.progress.utilization import Utilization
from glotta.training.step import Update


@dataclass(frozen=True)
class Monitor:
    plan: Plan
    metrics: MetricsFile
    trackers: list[Tracker]
    progress: Progress
    utilization: Utilization

    def step(self, position: Position, update: Update) -> None:
        step, steps, work = position.step, self.plan.steps, self.utilization.last
        mfu = self.utilization.of(work)
        is_logged = step in (1, steps) or step % self.plan.recipe.log.every == 0 or update.skipped
        if is_logged:
            metrics: Metrics = {
                "step": step,
                "loss": update.loss,
                "lr": update.learning_rate,
                "grad_norm": update.grad_norm,
            }
            metrics |= {"tokens": position.tokens, "seconds": round(position.seconds, 4), "flops": work.operations}
            if len(self.plan.corpus.train) > 1:
                metrics["source_tokens"] = dict(position.source_tokens)
            self._record(metrics | ({"skipped": True} if update.skipped else {}), mfu=mfu)
        status = f"step {step:,}/{steps:,}  loss {update.loss:.4f}  {position.tokens / position.seconds:,.0f} tokens/s"
        self.progress.update(step, f"{status}  MFU {mfu:.0%}", keep=is_logged)

    def validation(self, step: int, scores: dict[str, Score]) -> None:
        total = sum(scores.values(), Score())
        metrics: Metrics = {"step": step, "val_loss": total.loss}
        line = f"loss {total.loss:.4f}"
        if self.plan.recipe.train.objective != "dpo":
            metrics["val_perplexity"] = total.perplexity
            line += f"  perplexity {total.perplexity:,.2f}"
        if total.bytes:
            metrics["val_bits_per_byte"] = total.bits_per_byte
            line += f"  {total.bits_per_byte:.3f} bits per byte"
        if len(scores) > 1:
            metrics["val_sources"] = {name: score.loss for name, score in scores.items()}
            line += "".join(f"\n  {name}: loss {score.loss:.4f}" for name, score in scores.items())
        self._record(metrics)
        log.info("Validation at step %s  %s", f"{step:,}", line)

    def summary(self, position: Position) -> None:
        for source in self.plan.corpus.train:
            seen = position.source_tokens[source.name]
            share, passes = seen / position.tokens, seen / source.tokens
            log.info("%s: %s tokens, %.1f%% of all, %.2f passes.", source.name, f"{seen:,}", 100 * share, passes)
        if (work := self.utilization.total).seconds:
            mean, peak = self.utilization.of(work), f"{self.utilization.peak / 1e9:,.0f}"
            log.info("Model FLOP utilization: %.0f%% of a measured peak of %s GFLOP/s.", 100 * mean, peak)
        if not self.plan.corpus.validation:
            log.info(
                "There is no validation data, and so no held-out loss or perplexity. Set data.validation to measure it."
            )

    def _record(self, metrics: Metrics, **timings: float) -> None:
        """Timings go to the trackers alone, so that the file of a repeated run differs in nothing but `seconds`."""
        if self.plan.world.is_main:
            self.metrics.append(metrics)
        for tracker in self.trackers:
            tracker.log(metrics["step"], scalars_of(metrics | timings))


@contextmanager
def monitoring(
    plan: Plan, identity: Identity, run: RunFolder, step: int, *, shares_prefixes: bool = False
) -> Iterator[Monitor]:
    utilization = Utilization(plan, shares_prefixes=shares_prefixes)
    with ExitStack() as stack:
        opened = open_trackers(identity, run.path, step + 1 if step else 0) if plan.world.is_main else ()
        trackers = [stack.enter_context(closing(tracker)) for tracker in opened]
        progress = stack.enter_context(Progress("Training", plan.steps, step))
        yield Monitor(plan, run.metrics, trackers, progress, utilization)
