"""Runs an adaptation from start to end. Each step leaves its result in the folder, and a resume skips it."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from itertools import islice
from pathlib import Path

from glotta.adapting.chain import StageChain
from glotta.adapting.continuations import Continuations
from glotta.adapting.extending import write_extended
from glotta.adapting.measuring.comparing import Comparison
from glotta.adapting.measuring.tests import Test
from glotta.adapting.measuring.texts import warn_if_known
from glotta.adapting.plan import AdaptationPlan, plan_adaptation
from glotta.adapting.replay import write_replay
from glotta.adapting.request import Request
from glotta.adapting.splitting import Split, splits_in
from glotta.adapting.stages import Stage, stages_of, trial_recipe
from glotta.adapting.timing import tokens_in
from glotta.console import log
from glotta.errors import UserError
from glotta.exporting import require_plain_weights
from glotta.hardware import World, choose_device, is_launched, release_memory
from glotta.inference.language_model import LanguageModel
from glotta.language import Wanted
from glotta.model import StoredModel, Trust, require_task
from glotta.recipe import Recipe
from glotta.records import Conversation
from glotta.reporting import Answers, ModelCard, write_report
from glotta.runs import AdaptationFolder, Summary, hub, locate_model
from glotta.storage import atomic
from glotta.tokenizer import draw_sample, require_extensible

_QUESTIONS = 3  # that both models answer for the report


class Adaptation:
    """One `glotta adapt` job: plans it, extends the vocabulary, trains the stages and measures the result."""

    def __init__(
        self, request: Request, folder: AdaptationFolder, wanted: Wanted | None, device: str, devices: int | None
    ) -> None:
        if is_launched():
            raise UserError(
                "glotta adapt starts its own processes, on one machine.",
                "Run it without torchrun, with --devices. For several machines, stop it when a stage begins, "
                "train that recipe under torchrun, and run it again.",
            )
        self._request, self._folder, self._device, self._devices = request, folder, device, devices
        self._world = World.planned(choose_device(device), devices)
        self._trust = Trust(request.trust_remote_code, request.allow_pickle)
        self._base = StoredModel(request.base, self._trust)
        self._wanted = wanted
        self._quantize: str | None = None  # as the plan has it, once there is one
        self._text, self._replay = splits_in(folder.data)
        require_task(self._base.config, "causal", request.base.name)
        require_plain_weights(self._base)
        if request.replayed_chats and not self._base.chat:
            raise UserError(
                f"--replay holds conversations, and {request.base.name} does not chat.", "Give them as --chat."
            )
        if request.new_tokens:
            require_extensible(self._base.tokenizer, request.base.name)

    def carry_out(self, tests: list[Test], *, restart: bool) -> Summary:
        """Run every step that is not done yet, and return the comparison of the base with the result."""
        folder = self._folder
        with atomic.explaining_full_disk(folder.path, "Free space, and run the same command to resume."):
            plan = self._begin(restart=restart)
            self._quantize = plan.quantize
            stages = stages_of(plan, self._request, folder)
            for stage in stages:
                if not folder.recipe_of(stage.name).exists():
                    atomic.write_text(folder.recipe_of(stage.name), stage.recipe)
            log.info("%s\nThe stages are %s.", plan.choice, ", ".join(f"{stage.name}.yaml" for stage in stages))

            self._write_sources(plan)

            chain = StageChain(folder, self._trust, self._device, self._devices, plan.keeps_checkpoints)
            start = locate_model(folder.extended) if plan.new_tokens else self._request.base
            if plan.chat_tokens:
                chain.check(stages[-1], start)
            chain.train(stages, start, plan.mixed_share)
            self._base.as_base().write(folder.model)

            if is_new := not folder.has_summary():
                log.info("\nMeasuring the base and the result.")
                folder.finish(self._compare(plan, stages))
            chain.tidy(stages)
            if self._test(tests) or is_new or not (folder.model / "README.md").exists():
                ModelCard(folder.path.name, locate_model(folder.path)).write(folder.model)
        log.info("\nThe model is in %s, and the report is %s.", folder.model, write_report([folder.path]))
        return folder.summary()

    def _write_sources(self, plan: AdaptationPlan) -> None:
        """Write what the stages start from and the folder lacks: the replay, the continuations, the extended base."""
        folder, base = self._folder, self._request.base.name
        length, _ = plan.window(plan.pretrain_tokens)
        sample = cache(lambda: draw_sample(self._text.training_text()))
        if not any(run.exists() for run in folder.stages_begun()):
            warn_if_known(self._open(base), self._text)
        if plan.own_replay_tokens:
            write_replay(self._open(base), folder.own_replay, plan.own_replay_tokens, length)
            release_memory()
        if plan.continuation_share and not folder.continuations.exists():
            tokens = round(plan.continuation_share * plan.pretrain_tokens)
            Continuations(self._base, sample(), length).write(folder.continuations, tokens)
        if plan.new_tokens and not folder.extended.exists():
            log.info("\nExtending the vocabulary.")
            with atomic.new_folder(folder.extended) as draft:
                write_extended(self._base, sample(), plan.new_tokens, draft, device=self._world.device)

    def _test(self, tests: list[Test]) -> bool:
        """Add the scores of each test that the summary lacks to it. Returns whether there was any."""
        done = {each.fingerprint for each in self._folder.summary().tests}
        for test in (new := [test for test in tests if test.fingerprint not in done]):
            log.info("\nScoring %s on %s.", test.name, test.source.label)
            tested, summary = test.compare(*self._base_and_result()), self._folder.summary()
            others = [each for each in summary.tests if (each.task, each.data) != (tested.task, tested.data)]
            self._folder.finish(summary.model_copy(update={"tests": [*others, tested]}))
        return bool(new)

    def _base_and_result(self) -> tuple[LanguageModel, LanguageModel]:
        base, result = self._open(self._request.base.name), self._open(self._folder.model)
        result.start_id = base.start_id  # where EOS stands in for BOS, chat tuning may have changed it
        return base, result

    def _begin(self, *, restart: bool) -> AdaptationPlan:
        """Split the data and make the plan, or load the saved one.

        The folder is claimed only after all input has been read and found valid.
        """
        request, folder, identity = self._request, self._folder, self._request.identity()
        if not restart:
            folder.require_same_request(identity)
        if request.no_replay:
            forgotten = "how to chat" if self._base.chat and not request.chat else "the languages that it knows"
            log.warning("With --no-replay, nothing keeps the model from forgetting %s.", forgotten)

        is_new = restart or not folder.exists()
        is_older = not is_new and folder.plan(AdaptationPlan).keeps_checkpoints
        if is_older and not folder.data.exists() and any(run.exists() for run in folder.stages_begun()):
            problem = f"{folder.data} has gone, and this release would hold other passages out than its stages did."
            raise UserError(problem, "Restore it, or pass --restart.")
        if is_new or not folder.data.exists():
            with atomic.new_folder(folder.data) as draft:
                text, replay = splits_in(draft)
                earlier = [passage for split in self._earlier_splits() for passage in split.all_held_out()]
                text.write(request.text, self._wanted, earlier)
                if request.replayed_text:
                    replay.write(request.replayed_text, unseen=text.all_held_out())
                if is_new:
                    plan = plan_adaptation(request, self._base, text, self._world, partial(self._timed, text))
                    if folder.exists():
                        log.info("Moved the old adaptation to %s.", aside := folder.move_aside())
                        (aside / draft.name).rename(draft)
                    folder.note(request=identity, course=asdict(plan), commits=hub.commits())
        return folder.plan(AdaptationPlan)

    def _timed(self, text: Split, plan: AdaptationPlan, guess: int) -> int:
        def recipe_for(tokens: int) -> Recipe:
            return trial_recipe(plan, self._request, text, tokens).with_values({"train.device": self._device})

        assert self._request.minutes
        return tokens_in(self._request.minutes, recipe_for, self._world, guess)

    def _earlier_splits(self) -> tuple[Split, ...]:
        """Those of the adaptation that this one goes on from, if it does."""
        if not (earlier := self._request.base.adaptation):
            return ()
        if not earlier.data.is_dir():
            log.warning("%s has gone, so what that adaptation held out may now be trained on.", earlier.data)
        return splits_in(earlier.data)

    def _original(self) -> str | None:
        """The model that the first of several adaptations began with, if it can still be opened."""
        if not (earlier := self._request.base.adaptation) or not earlier.has_summary():
            return None
        name = earlier.summary().original or earlier.summary().base
        try:
            locate_model(name)
        except UserError as error:
            log.warning("Forgetting is measured against the base, and not the first model: %s", error.problem)
            return None
        return name

    def _compare(self, plan: AdaptationPlan, stages: list[Stage]) -> Summary:
        """Summarize the base against the result. Both are timed now, back to back, so that their speeds compare."""
        (base, result), original = self._base_and_result(), self._original()
        models = (self._open(original) if original else base, base, result)
        trained = plan.rows_tokens + plan.pretrain_tokens + plan.chat_tokens
        comparison = Comparison(*models, self._text, self._replay, self._wanted, trained)
        return Summary(
            base=self._request.base.name,
            original=original,
            new_tokens=plan.new_tokens,
            choice=plan.choice,
            stages=[stage.name for stage in stages],
            **comparison.figures(list(islice(self._questions(stages[-1]), _QUESTIONS))),
        )

    def _questions(self, last: Stage) -> Iterator[str]:
        """Sample questions: those of the chat stage's report, held out if possible, or else the first in --chat.

        A sharded run's report has none.
        """
        if not self._request.chat:
            return
        if (answers := Answers.read(self._folder.path / last.name)) and answers.exchanges:
            yield from (exchange.prompt for exchange in answers.exchanges)
            return
        for record in self._request.chat.records("Reading", report_skips=False):
            messages = record.messages if isinstance(record, Conversation) else []
            yield from [message["content"] for message in messages if message["role"] == "user"][:1]

    def _open(self, model: str | Path) -> LanguageModel:
        return LanguageModel(model, self._trust, device=self._device, quantize=self._quantize)
