"""A checkpoint's manifest: its position in the run, and the size and checksum of each of its files."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from glotta.errors import UserError
from glotta.runs.identity import Identity
from glotta.storage import as_type, hash_file, read_json, write_json

FORMAT = 1
MANIFEST = "checkpoint.json"


class DamagedCheckpoint(UserError):
    pass


@dataclass
class Position:
    """How far a run has come. With the weights and the optimizer's tensors, this is all the state that there is."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    source_tokens: dict[str, int] = field(default_factory=dict)  # in the order of the recipe
    loss_scale: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SavedCheckpoint:
    folder: Path
    position: Position
    identity: Identity
    descriptions: dict[str, Any]  # of each file, by its name

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.descriptions]

    @property
    def run_folder(self) -> Path:
        return self.folder.parent.parent

    def verify(self, describe: Callable[[Path], dict[str, Any] | None]) -> None:
        """Raises `DamagedCheckpoint` unless each file is as the manifest says. `describe` gives None for one absent."""
        for name, expected in self.descriptions.items():
            if (found := describe(self.folder / name)) != expected:
                fault = "does not match its checksum" if found else "is missing"
                raise DamagedCheckpoint(f"{self.folder} is damaged: {name} {fault}.")


def describe_file(path: Path) -> dict[str, Any]:
    """A file's entry in the manifest: its size and checksum."""
    return {"bytes": path.stat().st_size, "xxh3_128": hash_file(path)}


def write_manifest(folder: Path, position: Position, identity: Identity, files: dict[str, dict[str, Any]]) -> None:
    write_json(folder / MANIFEST, {"format": FORMAT, **asdict(position), "files": files, "run": identity.to_json()})


def open_checkpoint(folder: Path) -> SavedCheckpoint:
    """Read the manifest and verify every file against it. Raises `DamagedCheckpoint` on a mismatch."""
    saved = read_checkpoint(folder)
    saved.verify(lambda file: describe_file(file) if file.is_file() else None)
    return saved


def read_checkpoint(folder: Path) -> SavedCheckpoint:
    """Read the manifest alone."""
    try:
        manifest = read_json(folder / MANIFEST)
        require_known_format(manifest.pop("format"), folder)
        files, identity = as_type(dict[str, Any], manifest.pop("files")), stored_identity(manifest.pop("run"))
        position = as_type(Position, {key: manifest[key] for key in vars(Position(**manifest))})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise DamagedCheckpoint(f"{folder} is damaged: {MANIFEST} is missing or unreadable.") from None
    return SavedCheckpoint(folder, position, identity, files)


def stored_identity(stored: dict[str, Any]) -> Identity:
    """The identity in a manifest or in run.json, with the type of each field checked."""
    identity = as_type(Identity, vars(Identity.from_json(stored)))
    datetime.fromisoformat(identity.started)
    return identity


def require_known_format(version: int, place: Path, *, newest: int = FORMAT) -> None:
    """Raise if the files at `place` have a newer format than this release reads."""
    if version > newest:
        raise UserError(f"{place} has format {version}, and this release reads up to {newest}.", "Upgrade glotta.")
