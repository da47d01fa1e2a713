"""What a MODEL argument points to: a hub id, a model folder, an adapter folder or a run folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from glotta.errors import UserError, first_line
from glotta.runs.adaptation import AdaptationFolder
from glotta.runs.folder import RunFolder
from glotta.runs.model_checks import refusing_endless_bases, require_sound_settings
from glotta.runs.snapshots import PICKLED_WEIGHTS, SAFE_WEIGHTS, snapshot_of
from glotta.storage import fingerprint_files, read_json

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class Quantized(NamedTuple):
    kind: str  # nf4 or int8
    precision: str  # that the weights were rounded to first


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's or an adapter's files are."""

    name: str  # what `from_pretrained` takes: a hub id or an absolute path
    folder: Path  # holds the configuration, but a hub model's weights only after `weights()`
    base: "ModelFiles | None" = None  # set for an adapter

    @property
    def full_model(self) -> "ModelFiles":
        return self.base or self

    @property
    def tokenizer_name(self) -> str:
        """Where the tokenizer is: beside the model, or for an adapter without one, beside its base."""
        return self.base.name if self.base and not any(self.folder.glob("tokenizer*")) else self.name

    @property
    def run(self) -> RunFolder | None:
        """The run whose result this is, if any."""
        folders = (self.folder, self.folder.resolve())
        return next((run for each in folders if (run := RunFolder(each.parent)).exists() and run.model == each), None)

    @property
    def trained_quantized(self) -> Quantized | None:
        """How the base was quantized while this adapter trained on it. Only the adapter's run records that."""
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
        if not Path(self.name).is_absolute():
            snapshot_of(self.name).fetch_weights(patterns)
        return sorted(file for pattern in patterns for file in self.folder.glob(pattern))


@refusing_endless_bases
def locate_model(model: str | os.PathLike[str]) -> ModelFiles:
    """Find the files of a MODEL argument, and for an adapter those of its base. No weights are downloaded."""
    name, folder = locate_folder(model)
    if (folder / "adapter_config.json").exists():
        return ModelFiles(name, folder, _base_of(name, folder))
    if not (folder / "config.json").exists():
        raise UserError(
            f"{model} is not a model: it has no config.json or adapter_config.json.",
            "Give a hub id, a model folder, an adapter folder or a run folder.",
        )
    return ModelFiles(name, folder)


def locate_folder(model: str | os.PathLike[str]) -> tuple[str, Path]:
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
    if not isinstance(model, str) or not _HUB_ID.fullmatch(model):
        raise UserError(
            f"{model}: no such folder.", "Give a hub id, a model folder, an adapter folder or a run folder."
        )
    return model, snapshot_of(model).folder


def _base_of(name: str, folder: Path) -> ModelFiles:
    try:
        base = locate_model(read_json(folder / "adapter_config.json")["base_model_name_or_path"] or "(none)")
    except (UserError, KeyError, ValueError) as error:
        raise UserError(
            f"{name} is an adapter whose base cannot be opened: {first_line(error)}",
            "Correct base_model_name_or_path in its adapter_config.json.",
        ) from None
    if base.base:
        raise UserError(f"{name} is an adapter on another adapter, {base.name}.", "Merge that one into its base first.")
    return base
