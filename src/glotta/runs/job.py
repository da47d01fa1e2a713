"""The folder of a job that can be resumed: one process works in it at a time, and nobody else's files are touched."""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, ClassVar

from glotta.errors import UserError
from glotta.runs.bases import KeptBases
from glotta.storage import LOCK_FILE, LOST_AND_FOUND, atomic, cache_folder, locked_folder, places_needed, real_path


@dataclass(frozen=True)
class JobFolder:
    """The output folder of a run, an adaptation or a corpus, recognized by its record file."""

    path: Path
    record_name: ClassVar[str]  # of the file that makes the folder the job's own
    kind: ClassVar[str]
    written: ClassVar[tuple[str, ...]]  # globs for the entries that the job replaces or removes

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def bases(self) -> KeptBases:
        return KeptBases(self.path / "bases")

    @property
    def _record(self) -> Path:
        return self.path / self.record_name

    def exists(self) -> bool:
        return self._record.is_file()

    def is_finished(self) -> bool:
        raise NotImplementedError

    def _write_record(self, record: dict[str, Any]) -> None:
        atomic.write_json(self._record, record)
        self.bases.confirm()

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"output: {self.path} is a file.", "Choose another output.")
        if self.path.exists() and not self.exists():
            names = (entry.name for entry in self.path.iterdir())
            allowed = (LOST_AND_FOUND, self.bases.path.name if self.bases.holds_only_pending() else None)
            if others := [name for name in names if not name.startswith(".") and name not in allowed]:
                raise UserError(
                    f"output: {self.path} is not {self.kind}, and holds {others[0]}.", "Choose another output."
                )

    def require_inputs_safe(self, inputs: Iterable[tuple[str, Path]], *, restart: bool) -> None:
        """Refuse an input that the job would overwrite, or `restart` move. Each comes after the name that it has."""
        if not self.exists():  # nothing of the job's is there yet
            return
        folder, staying = real_path(self.path), {real_path(entry) for entry in self.bases.pending()}
        for name, path in itertools.chain(inputs, [("The cache", cache_folder(""))]):
            for place in (place for place in places_needed(path) if place.is_relative_to(folder)):
                entries = place.relative_to(folder).parts
                if not staying.isdisjoint(place.parents):
                    continue
                if restart or (entries and any(fnmatch(entries[0], pattern) for pattern in self.written)):
                    fate = "--restart would move it" if restart else "it would be overwritten"
                    raise UserError(
                        f"{name}, {path}, lies in the output {self.path}, and {fate}.",
                        "Choose another output, or copy it out and name the copy.",
                    )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for this process. If it was created here and no job starts in it, it is removed again."""
        is_new = not self.path.exists()
        with locked_folder(self.path):
            self.bases.discard_pending()  # of a command that was killed
            try:
                yield
            finally:
                self.bases.discard_pending()
                if is_new and not self.exists():
                    shutil.rmtree(self.path, ignore_errors=True)

    def move_aside(self) -> Path:
        """Move the contents to a new NAME.old-N beside the folder, and return that.

        The held lock file stays, and so does a base that has been kept for the new job.
        """
        real = self.path.resolve()  # a link must go on pointing at the run
        names = (real.with_name(f"{real.name}.old-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        try:
            real.rename(aside)
        except OSError as error:
            raise UserError(f"--restart cannot move {real}: {error.strerror}.", "Choose another output.") from None
        real.mkdir()
        (aside / LOCK_FILE).rename(real / LOCK_FILE)
        self.bases.take_pending(KeptBases(aside / self.bases.path.name))
        return aside
