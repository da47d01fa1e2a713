"""What a MODEL argument points to: a hub id, a model folder, an adapter folder or a run folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotta.console import stderr
from glotta.errors import UserError, first_line
from glotta.runs.adaptation import AdaptationFolder
from glotta.runs.durable import read_json
from glotta.runs.fingerprint import fingerprint_files
from glotta.runs.folder import RunFolder

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_DESCRIPTIONS = ["config.json", "adapter_config.json", "generation_config.json", "tokenizer*.json"]
_SAFE_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
_PICKLED_WEIGHTS = ["pytorch_model*.bin", "adapter_model.bin"]


@dataclass(frozen=True)
class ModelFiles:
    name: str  # what `from_pretrained` takes: a hub id or an absolute path
    folder: Path  # holds the configuration, but a hub model's weights only after `weights()`
    base: "ModelFiles | None" = None  # set for an adapter

    @property
    def full_model(self) -> "ModelFiles":
        return self.base or self

    @property
    def tokenizer_name(self) -> str:
        """An adapter that was saved without a tokenizer uses its base's."""
        return self.base.name if self.base and not any(self.folder.glob("tokenizer*")) else self.name

    def weights(self, *, allow_pickle: bool) -> list[Path]:
        """The weight files, the base's first. They are downloaded if need be."""
        below = self.base.weights(allow_pickle=allow_pickle) if self.base else []
        if safe := self._fetch(_SAFE_WEIGHTS):
            return below + safe
        if allow_pickle and (pickled := self._fetch(_PICKLED_WEIGHTS)):
            return below + pickled
        raise UserError(
            f"{self.name} has no weights in safetensors form.\nIf it has pickled ones (*.bin) and you trust them, "
            "set model.allow_pickle=true (or pass --allow-pickle)."
        )

    def fingerprint(self, *, allow_pickle: bool) -> str:
        configs = [self.full_model.folder / "config.json"] + [self.folder / "adapter_config.json"] * bool(self.base)
        return fingerprint_files(configs + self.weights(allow_pickle=allow_pickle))

    def _fetch(self, patterns: list[str]) -> list[Path]:
        folder = self.folder if Path(self.name).is_absolute() else _download(self.name, patterns)
        return sorted(file for pattern in patterns for file in folder.glob(pattern))


def locate_model(model: str | os.PathLike[str]) -> ModelFiles:
    name, folder = locate_folder(model)
    if (folder / "adapter_config.json").exists():
        return ModelFiles(name, folder, _base_of(name, folder))
    if not (folder / "config.json").exists():
        raise UserError(
            f"{model} is not a model: it has no config.json or adapter_config.json.\n"
            "Give a hub id, a model folder, an adapter folder or a run folder."
        )
    return ModelFiles(name, folder)


def locate_folder(model: str | os.PathLike[str]) -> tuple[str, Path]:
    """The name that `from_pretrained` takes, and the folder with the small files. A tokenizer alone will do."""
    path = Path(model).expanduser().absolute()
    if (run := RunFolder(path)).exists():
        if not run.is_finished():
            raise UserError(f"{model} is a run that has not finished.\nRun its `glotta train` command again first.")
        path = run.model
    if (adaptation := AdaptationFolder(path)).exists():
        if not adaptation.is_finished():
            raise UserError(
                f"{model} is an adaptation that has not finished.\nRun its `glotta adapt` command again first."
            )
        path = adaptation.model
    if path.is_dir():
        return str(path), path
    if path.exists():
        raise UserError(f"{model} is a file.\nGive the folder that holds it.")
    if not isinstance(model, str) or not _HUB_ID.fullmatch(model):
        raise UserError(f"{model}: no such folder.\nGive a hub id, a model folder, an adapter folder or a run folder.")
    return model, _download(model, _DESCRIPTIONS)


def _base_of(name: str, folder: Path) -> ModelFiles:
    try:
        base = locate_model(read_json(folder / "adapter_config.json")["base_model_name_or_path"] or "(none)")
    except (UserError, KeyError, ValueError) as error:
        raise UserError(
            f"{name} is an adapter whose base cannot be opened: {first_line(error)}\n"
            "Correct base_model_name_or_path in its adapter_config.json."
        ) from None
    if base.base:
        raise UserError(f"{name} is an adapter on another adapter, {base.name}.\nMerge that one into its base first.")
    return base


def _download(repository: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class SlowDownloadsOnly(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2, "disable": not stderr.is_terminal})

    try:
        return Path(snapshot_download(repository, allow_patterns=patterns, tqdm_class=SlowDownloadsOnly))
    except Exception as error:  # the hub's, the network's and the proxy's errors share no base class
        raise UserError(
            f"{repository} is not a folder here, and the Hugging Face hub did not provide it: {first_line(error)}\n"
            "Check the spelling and the connection. For a gated or private model, run `hf auth login`."
        ) from None
