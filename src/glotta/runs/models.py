"""What a MODEL argument points to: a hub id, a model folder, an adapter folder or a run folder."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from glotta.console import say_once, warn_once
from glotta.errors import UserError, first_line
from glotta.runs.adaptations.folder import AdaptationFolder
from glotta.runs.checkpoints import MANIFEST
from glotta.runs.folder import RunFolder
from glotta.runs.model_checks import refusing_endless_bases, require_sound_settings
from glotta.runs.provenance import Provenance, Quantized
from glotta.runs.snapshots import PICKLED_WEIGHTS, SAFE_WEIGHTS, snapshot_of
from glotta.storage import fingerprint_files, read_json

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's or an adapter's files are."""

    name: str  # what `from_pretrained` takes: a hub id or an absolute path
    folder: Path  # holds the configuration, but a hub model's weights only after `weights()`
    base: "ModelFiles | None" = None  # set for an adapter
    revision: str | None = None  # of a hub model, if one was named

    @property
    def location(self) -> str:
        """What `opening` takes: the name, with any revision."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def commit(self) -> str | None:
        """The commit of a hub model, or None for a folder."""
        return None if Path(self.name).is_absolute() else self.folder.name

    @property
    def full_model(self) -> "ModelFiles":
        return self.base or self

    @property
    def tokenizer_name(self) -> str:
        """Where the tokenizer is: beside the model, or for an adapter without one, beside its base."""
        return self.base.location if self.base and not any(self.folder.glob("tokenizer*")) else self.location

    @property
    def run(self) -> RunFolder | None:
        """The run whose result this is, if any."""
        folders = (self.folder, self.folder.resolve())
        return next((run for each in folders if (run := RunFolder(each.parent)).exists() and run.model == each), None)

    @property
    def adaptation(self) -> AdaptationFolder | None:
        """The adaptation whose result this is, if any."""
        folder = AdaptationFolder(self.folder.parent)
        return folder if folder.exists() and folder.model == self.folder else None

    @property
    def provenance(self) -> Provenance | None:
        return Provenance.read(self.folder)

    @property
    def trained_quantized(self) -> Quantized | None:
        """How the base was quantized while this adapter trained on it. For older results, only their run says."""
        if recorded := self.provenance:
            return recorded.base_quantized
        identity = self.run.identity() if self.run else None
        if identity and identity.recipe.model.quantize:
            return Quantized(identity.recipe.model.quantize, identity.recipe.train.precision)
        return None

    def weights(self, *, allow_pickle: bool) -> list[Path]:
        """The weight files, the base's first. They are downloaded if need be."""
        below = self.base.weights(allow_pickle=allow_pickle) if self.base else []
        if safe := self._fetch(SAFE_WEIGHTS):
            return below + safe
        if allow_pickle and (pickled := self._fetch(PICKLED_WEIGHTS)):
            return below + pickled
        raise UserError(
            f"{self.name} has no weights in safetensors form.",
            "If it has pickled ones (*.bin) and you trust them, set model.allow_pickle=true (or pass --allow-pickle).",
        )

    def fingerprint(self, *, allow_pickle: bool) -> str:
        configs = [self.full_model.folder / "config.json"] + (
            [self.folder / "adapter_config.json"] if self.base else []
        )
        return fingerprint_files(configs + self.weights(allow_pickle=allow_pickle))

    def _fetch(self, patterns: list[str]) -> list[Path]:
        if self.commit:
            snapshot_of(self.location).fetch_weights(patterns)
        return sorted(file for pattern in patterns for file in self.folder.glob(pattern))


@refusing_endless_bases
def locate_model(model: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    """Find the files of a MODEL argument, and for an adapter those of its base. No weights are downloaded.

    `revision` is that of a hub model, or for an adapter in a folder that of its base.
    """
    name, folder = locate_folder(model, revision)
    is_local = Path(name).is_absolute()
    files = ModelFiles(name, folder, revision=None if is_local else revision)
    if (folder / "adapter_config.json").exists():
        return _adapter(files, revision if is_local else None)
    if not (folder / "config.json").exists():
        raise UserError(
            f"{model} is not a model: it has no config.json or adapter_config.json.",
            "Give a hub id, a model folder, an adapter folder or a run folder.",
        )
    if revision and is_local:
        say_once(f"model.revision is not used, since {name} is a folder.")
    return files


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name))


def is_interim(model: str | os.PathLike[str]) -> bool:
    """Whether a MODEL argument is a checkpoint, or a job that has not finished. Neither has a model's files yet."""
    path = Path(model).expanduser().absolute()
    if job := next((job for job in (RunFolder(path), AdaptationFolder(path)) if job.exists()), None):
        return not job.is_finished()
    if any((path / name).exists() for name in ("config.json", "adapter_config.json")):
        return False
    return (path / MANIFEST).exists() or (path.match("checkpoints/step-*") and RunFolder(path.parents[1]).exists())


def locate_folder(model: str | os.PathLike[str], revision: str | None = None) -> tuple[str, Path]:
    """The name that `from_pretrained` takes, and the folder with the small files. A tokenizer alone will do."""
    path = Path(model).expanduser().absolute()
    if (run := RunFolder(path)).exists():
        if not run.is_finished():
            raise UserError(f"{model} is a run that has not finished.", "Run its `glotta train` command again first.")
        path = run.model
    if (adaptation := AdaptationFolder(path)).exists():
        if not adaptation.is_finished():
            raise UserError(
                f"{model} is an adaptation that has not finished.", "Run its `glotta adapt` command again first."
            )
        path = adaptation.model
    if path.is_dir():
        require_sound_settings(path)
        return str(path), path
    if path.exists():
        raise UserError(f"{model} is a file.", "Give the folder that holds it.")
    if not isinstance(model, str) or not is_hub_id(model):
        raise UserError(
            f"{model}: no such folder.", "Give a hub id, a model folder, an adapter folder or a run folder."
        )
    return model, snapshot_of(f"{model}@{revision}" if revision else model).folder


def _adapter(files: ModelFiles, base_revision: str | None) -> ModelFiles:
    """An adapter's files with those of its base, at `base_revision` or else at the one that it was trained on."""
    recorded = files.provenance or Provenance()
    try:
        config = read_json(files.folder / "adapter_config.json")
        name = config["base_model_name_or_path"] or "(none)"
        trained = config.get("revision")
        if name == recorded.base_repository:
            trained = trained or recorded.base_revision
        elif trained == recorded.base_revision:  # it has been given another base, which has other commits
            trained = None
        name = _kept_beside(files, name) or name
        base = locate_model(name, base_revision) if base_revision else _at_or_newest(name, trained)
    except (UserError, KeyError, ValueError, TypeError) as error:
        raise UserError(
            f"{files.name} is an adapter whose base cannot be opened: {first_line(error)}",
            "Correct base_model_name_or_path in its adapter_config.json"
            + (", or remove model.revision." if base_revision else "."),
        ) from None
    if base.base:
        problem = f"{files.name} is an adapter on another adapter, {base.name}."
        raise UserError(problem, "Merge that one into its base first.")
    return replace(files, base=base)


def _kept_beside(adapter: ModelFiles, base: str) -> str | None:
    """Where `base` is now, if the adapter's own run has kept it. The run may have moved."""
    if adapter.run and (path := Path(base)).match(f"{adapter.run.bases.path.name}/*/model"):
        kept = adapter.run.bases.path / path.parent.name / path.name
        return str(kept) if kept.is_dir() else None
    return None


def _at_or_newest(name: str, revision: str | None) -> ModelFiles:
    """A base at `revision`. If the hub has lost that, the newest, which may be equal."""
    if revision is None or Path(name).expanduser().exists():
        return locate_model(name)
    try:
        return locate_model(name, revision)
    except UserError as error:
        newest = locate_model(name)
        warn_once(f"{error.problem} Trying revision {newest.folder.name[:8]} in its place.")
        return newest
