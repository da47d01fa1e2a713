"""bases/ in a job's folder: its own copy of a checkpoint that it starts from, which the first run may remove."""

import itertools
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from glotta.storage import as_type, atomic, refusing_damage

_ORIGIN = "origin.json"
_PENDING = "origin.pending.json"  # its name until the job has begun


@dataclass(frozen=True)
class _Origin:
    """What the user named, in three ways, since the job, the first run or both may move."""

    path: str
    relative_path: str  # from the job's folder
    run: str  # the first run's random name


@dataclass(frozen=True)
class KeptBases:
    """Each entry is a folder with the form of a finished run. It is pending until the job has recorded itself."""

    path: Path

    def find(self, given: str, run: str | None) -> Path | None:
        """The entry that was made when `given` was named. `run` is the name of the run that `given` is, if any."""
        for file in sorted(self.path.glob(f"*/{_ORIGIN}")):
            with refusing_damage(file, f"Remove it, and name {file.parent} in place of {given}."):
                origin = as_type(_Origin, atomic.read_json(file))
            # A recipe's path stays relative once nothing is there, since it might be a hub id.
            is_same_place = Path(origin.path).parts[-len(Path(given).parts) :] == Path(given).parts
            if is_same_place or origin.relative_path == self._relative(given) or origin.run == run:
                return file.parent
        return None

    def add(self, name: str, given: str, run: str) -> Path:
        """Makes a pending entry, to be filled with a checkpoint of `run`."""
        names = (self.path / (f"{name}.{number}" if number > 1 else name) for number in itertools.count(1))
        (entry := next(name for name in names if not name.exists())).mkdir(parents=True)
        atomic.write_json(entry / _PENDING, asdict(_Origin(given, self._relative(given), run)))
        return entry

    def pending(self) -> list[Path]:
        return [file.parent for file in self.path.glob(f"*/{_PENDING}")]

    def holds_only_pending(self) -> bool:
        return bool(pending := self.pending()) and set(self.path.iterdir()) == set(pending)

    def confirm(self) -> None:
        for entry in self.pending():
            (entry / _PENDING).replace(entry / _ORIGIN)
            atomic.flush(entry)

    def discard_pending(self) -> None:
        for entry in self.pending():
            atomic.remove_folder(entry)
            with suppress(OSError):  # it holds others
                self.path.rmdir()

    def take_pending(self, other: "KeptBases") -> None:
        for entry in other.pending():
            self.path.mkdir(exist_ok=True)
            entry.rename(self.path / entry.name)

    def _relative(self, given: str) -> str:
        return os.path.relpath(given, self.path.parent)
