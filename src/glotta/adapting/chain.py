"""Runs an adaptation's stages in order. A stage whose base has changed restarts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from glotta.adapting.mixing import mixed
from glotta.adapting.stages import Stage
from glotta.console import log, muted
from glotta.errors import NeedsRestart, UserError
from glotta.exporting import export_hf, scratch_in
from glotta.hardware import World, choose_device, release_memory
from glotta.model import StoredModel, Trust
from glotta.planning import make_plan
from glotta.recipe import Recipe, load_recipe
from glotta.reporting import ModelCard
from glotta.runs import AdaptationFolder, ModelFiles, RunFolder, locate_model
from glotta.storage import atomic, fingerprint, fingerprint_files
from glotta.tokenizer import mark_new
from glotta.training import RunRequest, train_run


@dataclass(frozen=True)
class _Mix:
    start: ModelFiles
    share: float  # of each weight, which is taken from `start`


@dataclass(frozen=True)
class StageChain:
    """Trains each stage on the result of the one before, and exports the models that lie between and after them."""

    folder: AdaptationFolder
    trust: Trust
    device: str
    devices: int | None
    keeps_checkpoints: bool

    def check(self, stage: Stage, stand_in: ModelFiles) -> None:
        """Plan a late stage on a stand-in base, so that an error in its data shows before the earlier stages train."""
        if not RunFolder(self.folder.path / stage.name).exists():
            with self._in_stage(stage) as path, muted(True):
                changes = {"model.base": stand_in.full_model.name, "train.embedding_learning_rate": None}
                recipe = self._load(path).with_values(changes)
                make_plan(recipe, World.planned(choose_device(recipe.train.device, key="train.device"), self.devices))

    def train(self, stages: list[Stage], start: ModelFiles, mixed_share: float) -> None:
        """Train the stages in order from `start`, and export the last one's result to model/.

        `mixed_share` of that result's weights comes from its stage's base.
        """
        model = start
        for number, stage in enumerate(stages):
            log.info("\nStage %s.", stage.name)
            if stage.merged_base:
                self._export(model, self.folder.path / stage.merged_base, has_learned_rows=model is not start)
            with self._in_stage(stage) as path:
                base, model = self._train(stage, path)
            self.tidy(stages[:number])  # the latest stays, so that the unfinished adaptation is a MODEL
        self._export(
            model, self.folder.model, has_learned_rows=True, mix=_Mix(base, mixed_share) if mixed_share else None
        )

    def tidy(self, stages: list[Stage]) -> None:
        """Remove the checkpoints of finished stages. Redoing a stage takes only the model of the one before."""
        if self.keeps_checkpoints:
            return
        for run in (RunFolder(self.folder.path / stage.name) for stage in stages):
            if run.is_finished():
                atomic.remove_folder(run.path / "checkpoints")

    def _load(self, path: Path) -> Recipe:
        """Load a stage's recipe. Without --device, it keeps any train.device that the user has written into it."""
        return load_recipe(path, [] if self.device == "auto" else [f"train.device={self.device}"])

    def _train(self, stage: Stage, path: Path) -> tuple[ModelFiles, ModelFiles]:
        """Returns the stage's base and its result."""
        recipe, run = self._load(path), RunFolder(self.folder.path / stage.name)
        if Path(recipe.output).resolve() != run.path.resolve() or recipe.model.base is None:
            raise UserError(f"A stage needs its own output, {stage.name}, and a model.base.", "Change that back.")
        base, earlier = locate_model(recipe.model.base), run.identity()
        is_outdated = earlier is not None and earlier.fingerprints.get("model.base") != self._fingerprint(base)
        if is_outdated:
            log.info("The model that it starts from has changed, so it begins again.")
        if is_outdated or not run.is_finished():
            self.folder.note(finished=False)
        release_memory()
        train_run(RunRequest(recipe, restart=is_outdated), self.devices)
        # An adapter names its base by an absolute path, which is another model's or none once the folder has moved.
        return base, ModelFiles(str(run.model), run.model, base.full_model if recipe.lora else None)

    def _export(self, model: ModelFiles, target: Path, *, has_learned_rows: bool, mix: _Mix | None = None) -> None:
        """Export `model` to `target` as a standalone model, unless `target` was already made from the same files."""
        sources = self.folder.recall("made_from") or {}
        tokenizer = fingerprint_files(sorted([*model.folder.glob("tokenizer*"), *model.folder.glob("*.jinja")]))
        current = fingerprint(self._fingerprint(model), tokenizer, *([mix.share] if mix else []))
        if target.exists() and sources.get(target.name) == current:
            return
        self.folder.note(finished=False)
        source = StoredModel(model, self.trust)
        if has_learned_rows:
            mark_new(source.tokenizer, ())
        with atomic.new_folder(target) as draft, scratch_in(draft) as scratch:
            if mix:
                source = mixed(source, StoredModel(mix.start, self.trust), mix.share, scratch)
            export_hf(source, draft)
            if target != self.folder.model:  # whose card waits for its scores
                ModelCard(target.name, model).write(draft)
        self.folder.note(made_from=sources | {target.name: current})

    def _fingerprint(self, model: ModelFiles) -> str:
        return model.fingerprint(allow_pickle=self.trust.pickle)

    @contextmanager
    def _in_stage(self, stage: Stage) -> Iterator[Path]:
        """Yields the stage's recipe file, and names it in any of the user's errors."""
        path = self.folder.recipe_of(stage.name)
        try:
            yield path
        except UserError as error:
            # --restart on the whole adaptation would move every stage aside, and the user's edits too.
            restart = f"run `glotta train {path} --restart`"
            remedy = error.remedy_with(restart) if isinstance(error, NeedsRestart) else error.remedy
            remedy = f"{remedy}\nThen run this command again.".lstrip()
            raise UserError(f"In the stage {path}:\n{error.problem}", remedy) from None
