"""The chain of an adaptation. Each link leaves its result in the folder, and is passed over when that is up to date."""

from dataclasses import asdict
from pathlib import Path

import yaml

from glotta.adapting.course import Course, plan_course
from glotta.adapting.extending import write_extended
from glotta.adapting.measuring import score, with_writing
from glotta.adapting.request import Request
from glotta.adapting.splitting import splits_in
from glotta.adapting.stages import Stage, stages_of
from glotta.api.report import report
from glotta.api.train import train
from glotta.console import log, muted
from glotta.errors import UserError
from glotta.exporting.card import model_card
from glotta.exporting.hf import export_hf
from glotta.exporting.source import Source
from glotta.exporting.standalone import require_plain_weights
from glotta.inference.language_model import LanguageModel
from glotta.model.config import require_task
from glotta.model.loading import Trust
from glotta.parallel.launch import processes_for
from glotta.parallel.world import World, is_launched
from glotta.recipe import load_recipe
from glotta.runs import durable
from glotta.runs.adaptation import AdaptationFolder
from glotta.runs.fingerprint import fingerprint, fingerprint_files
from glotta.runs.folder import RunFolder
from glotta.runs.models import ModelFiles, locate_model
from glotta.runs.summary import Scores, Summary
from glotta.tokenizer.extension import require_extensible
from glotta.tokenizer.sampling import draw_sample
from glotta.training.digest import Answers
from glotta.training.plan import make_plan

_QUESTIONS = 3


class Adaptation:
    def __init__(self, request: Request, folder: AdaptationFolder, devices: int | None) -> None:
        if is_launched():
            raise UserError(
                "glotta adapt starts its own processes, on one machine.\nRun it without torchrun, with --devices. "
                "For several machines, stop it once it has written the recipes, and train each under torchrun."
            )
        self._request, self._folder, self._devices = request, folder, devices
        self._world = World(size=(processes := processes_for(devices)), local_size=processes)
        self._trust = Trust(request.trust_remote_code, request.allow_pickle)
        self._base = Source.of(request.base, self._trust)
        self._text, replay = splits_in(folder.data)
        self._replay = replay if request.replay else None
        require_task(self._base.config, "causal", request.base.name)
        require_plain_weights(self._base)
        if request.new_tokens:
            require_extensible(self._base.tokenizer, request.base.name)

    def carry_out(self, *, restart: bool) -> Summary:
        folder = self._folder
        with durable.explaining_full_disk(folder.path, "Free space, and run the same command to resume."):
            course = self._begin(restart=restart)
            stages = stages_of(course, self._request, folder)
            for stage in stages:
                if not folder.recipe_of(stage.name).exists():
                    durable.write_text(folder.recipe_of(stage.name), stage.recipe)
            log.info("%s\nThe stages are %s.", course.choice, ", ".join(f"{stage.name}.yaml" for stage in stages))

            if not folder.recall("before"):
                log.info("\nMeasuring the base.")
                folder.note(before=score(self._open(self._request.base.name), self._text, self._replay).model_dump())
            if course.new_tokens and not folder.extended.exists():
                log.info("\nExtending the vocabulary.")
                with durable.new_folder(folder.extended) as draft:
                    write_extended(self._base, draw_sample(self._text.training_text()), course.new_tokens, draft)
            for stage in stages:
                last = self._train(stage)
            self._export(locate_model(last.path), folder.model)
            if not folder.has_summary():
                log.info("\nMeasuring the result.")
                folder.finish(self._compare(course, stages, last))
            card = model_card(folder.path.name, locate_model(folder.path), None, is_masked=False, gguf=None)
            durable.write_text(folder.model / "README.md", card)
        log.info("\nThe model is in %s, and the report is %s.", folder.model, report(folder.path))
        return folder.summary()

    def _begin(self, *, restart: bool) -> Course:
        """The folder becomes this adaptation's only once all input has been read and found good."""
        request, folder, identity = self._request, self._folder, self._request.identity()
        if restart and folder.exists():
            if Path(request.base.name).is_relative_to(folder.path):
                raise UserError(f"--restart would move MODEL, which lies in {folder.path}.\nChoose another output.")
            log.info("Moved the old adaptation to %s.", folder.move_aside())
        folder.require_same_request(identity)
        if not folder.data.exists():
            with durable.new_folder(folder.data) as draft:
                for split, texts in zip(splits_in(draft), (request.text, request.replay), strict=True):
                    if texts:
                        split.write(texts)
                if not folder.exists():
                    course = plan_course(request, self._base, splits_in(draft)[0], self._world)
                    self._check(course)
                    folder.note(request=identity, course=asdict(course))
        return Course(**folder.recall("course"))

    def _check(self, course: Course) -> None:
        if not self._request.replay:
            log.warning("Without --replay, nothing holds the model to the languages that it knows.")
        if self._base.chat and not self._request.chat:
            log.warning("The base is tuned to chat, which training on text wears away. Give --chat to tune it again.")
        if course.chat_tokens:  # a conversation that the template refuses should not wait for the last stage
            recipe = yaml.safe_load(stages_of(course, self._request, self._folder)[-1].recipe)
            recipe["model"]["base"] = self._request.base.full_model.name
            recipe["train"].pop("embedding_learning_rate", None)
            with muted(True):
                make_plan(load_recipe(recipe), self._world)

    def _train(self, stage: Stage) -> RunFolder:
        path = self._folder.recipe_of(stage.name)
        log.info("\nStage %s.", stage.name)
        if stage.merges_source:
            source = self._folder.path / stage.source if stage.source.startswith("./") else stage.source
            self._export(locate_model(source), self._folder.path / stage.base)
        recipe = load_recipe(path)
        run = RunFolder(Path(recipe.output))
        if is_outdated := self._has_other_base(run, recipe.model.base):
            log.info("The model that it starts from has changed, so it begins again.")
        if is_outdated or not run.is_finished():
            self._folder.note(finished=False)
        try:
            train(recipe, devices=self._devices, restart=is_outdated)
        except UserError as error:
            raise UserError(
                f"{error}\nThat is about the recipe {path}. Edit it, or run `glotta train` on it, and then this "
                "command again."
            ) from None
        return run

    def _has_other_base(self, run: RunFolder, base: str | None) -> bool:
        identity = run.identity()
        if identity is None or base is None:
            return False
        return identity.fingerprints.get("model.base") != locate_model(base).fingerprint(
            allow_pickle=self._trust.pickle
        )

    def _export(self, files: ModelFiles, target: Path) -> None:
        sources = self._folder.recall("made_from") or {}
        settings = fingerprint_files(sorted([*files.folder.glob("tokenizer*"), *files.folder.glob("*.jinja")]))
        current = fingerprint(files.fingerprint(allow_pickle=self._trust.pickle), settings)
        if target.exists() and sources.get(target.name) == current:
            return
        self._folder.note(finished=False)
        with durable.new_folder(target) as draft:
            export_hf(Source.of(files, self._trust), draft)
        self._folder.note(made_from=sources | {target.name: current})

    def _compare(self, course: Course, stages: list[Stage], last: RunFolder) -> Summary:
        """Both models are timed now, one straight after the other, so that their speeds compare."""
        base, result = self._open(self._request.base.name), self._open(self._folder.model)
        answers = Answers.read(last.path) if course.chat_tokens else None
        questions = [exchange.prompt for exchange in answers.exchanges[:_QUESTIONS]] if answers else []
        scores = score(result, self._text, self._replay)
        return Summary(
            base=self._request.base.name,
            new_tokens=course.new_tokens,
            choice=course.choice,
            stages=[stage.name for stage in stages],
            before=with_writing(Scores(**self._folder.recall("before")), base, self._text, questions),
            after=with_writing(scores, result, self._text, questions),
        )

    def _open(self, model: str | Path) -> LanguageModel:
        return LanguageModel(model, self._trust)
