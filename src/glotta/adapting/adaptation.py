"""Runs an adaptation from start to end. Each step leaves its result in the folder, and a resume skips it."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from glotta.adapting.chain import StageChain
from glotta.adapting.extending import write_extended
from glotta.adapting.measuring import score, with_writing
from glotta.adapting.plan import AdaptationPlan, plan_adaptation
from glotta.adapting.request import Request
from glotta.adapting.splitting import splits_in
from glotta.adapting.stages import Stage, stages_of
from glotta.adapting.testing import Test
from glotta.console import log
from glotta.errors import UserError
from glotta.exporting import require_plain_weights
from glotta.hardware import World, choose_device, is_launched
from glotta.inference.language_model import LanguageModel
from glotta.model import StoredModel, Trust, require_task
from glotta.records import Conversation
from glotta.reporting import Answers, ModelCard, write_report
from glotta.runs import AdaptationFolder, Scores, Summary, hub, locate_model
from glotta.storage import atomic
from glotta.tokenizer import draw_sample, require_extensible

_QUESTIONS = 3  # that both models answer for the report


class Adaptation:
    """One `glotta adapt` job: plans it, extends the vocabulary, trains the stages and measures the result."""

    def __init__(self, request: Request, folder: AdaptationFolder, device: str, devices: int | None) -> None:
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
        self._text, replay = splits_in(folder.data)
        self._replay = replay if request.replay else None
        require_task(self._base.config, "causal", request.base.name)
        require_plain_weights(self._base)
        if request.new_tokens:
            require_extensible(self._base.tokenizer, request.base.name)

    def carry_out(self, tests: list[Test], *, restart: bool) -> Summary:
        """Run every step that is not done yet, and return the comparison of the base with the result."""
        folder = self._folder
        with atomic.explaining_full_disk(folder.path, "Free space, and run the same command to resume."):
            plan = self._begin(restart=restart)
            stages = stages_of(plan, self._request, folder)
            for stage in stages:
                if not folder.recipe_of(stage.name).exists():
                    atomic.write_text(folder.recipe_of(stage.name), stage.recipe)
            log.info("%s\nThe stages are %s.", plan.choice, ", ".join(f"{stage.name}.yaml" for stage in stages))

            if not folder.recall("before"):
                log.info("\nMeasuring the base.")
                folder.note(before=score(self._open(self._request.base.name), self._text, self._replay).model_dump())
            if plan.new_tokens and not folder.extended.exists():
                log.info("\nExtending the vocabulary.")
                with atomic.new_folder(folder.extended) as draft:
                    sample = draw_sample(self._text.training_text())
                    write_extended(self._base, sample, plan.new_tokens, draft, device=self._world.device)

            chain = StageChain(folder, self._trust, self._device, self._devices)
            start = locate_model(folder.extended) if plan.new_tokens else self._request.base
            if plan.chat_tokens:
                chain.check(stages[-1], start)
            chain.train(stages, start)
            self._base.as_base().write(folder.model)

            if is_new := not folder.has_summary():
                log.info("\nMeasuring the result.")
                folder.finish(self._compare(plan, stages))
            if self._test(tests) or is_new or not (folder.model / "README.md").exists():
                ModelCard(folder.path.name, locate_model(folder.path)).write(folder.model)
        log.info("\nThe model is in %s, and the report is %s.", folder.model, write_report([folder.path]))
        return folder.summary()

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
        if not request.replay:
            log.warning("Without --replay, nothing holds the model to the languages that it knows.")
        if self._base.chat and not request.chat:
            log.warning("The base is tuned to chat, which training on text wears away. Give --chat to tune it again.")

        is_new = restart or not folder.exists()
        if is_new or not folder.data.exists():
            with atomic.new_folder(folder.data) as draft:
                for split, texts in zip(splits_in(draft), (request.text, request.replay), strict=True):
                    if texts:
                        split.write(texts)
                if is_new:
                    plan = plan_adaptation(request, self._base, splits_in(draft)[0], self._world)
                    if folder.exists():
                        log.info("Moved the old adaptation to %s.", aside := folder.move_aside())
                        (aside / draft.name).rename(draft)
                    folder.note(request=identity, course=asdict(plan), commits=hub.commits())
        return folder.plan(AdaptationPlan)

    def _compare(self, plan: AdaptationPlan, stages: list[Stage]) -> Summary:
        """Summarize the base against the result. Both are timed now, back to back, so that their speeds compare."""
        base, result = self._base_and_result()
        questions = list(islice(self._questions(stages[-1]), _QUESTIONS))
        scores = score(result, self._text, self._replay)
        return Summary(
            base=self._request.base.name,
            new_tokens=plan.new_tokens,
            choice=plan.choice,
            stages=[stage.name for stage in stages],
            before=with_writing(Scores(**self._folder.recall("before")), base, self._text, questions),
            after=with_writing(scores, result, self._text, questions),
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
        return LanguageModel(model, self._trust, device=self._device)
