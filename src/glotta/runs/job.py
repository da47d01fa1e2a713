"""The folder of a job that can be resumed: one process works in it at a time, and nobody else's files are touched."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from glotta.errors import UserError
from glotta.storage import LOCK_FILE, LOST_AND_FOUND, locked_folder


@dataclass(frozen=True)
class JobFolder:
    """The output folder of a run or an adaptation, recognized by its record file."""

    path: Path
    record_name: ClassVar[str]  # of the file that makes the folder the job's own
    kind: ClassVar[str]

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def _record(self) -> Path:
        return self.path / self.record_name

    def exists(self) -> bool:
        return self._record.is_file()

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"output: {self.path} is a file.", "Choose another output.")
        if self.path.exists() and not self.exists():
            names = (entry.name for entry in self.path.iterdir())
            if others := [name for name in names if not name.startswith(".") and name != LOST_AND_FOUND]:
                raise UserError(
                    f"output: {self.path} is not {self.kind}, and holds {others[0]}.", "Choose another output."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for this process. If it was created here and no job starts in it, it is removed again."""
        is_new = not self.path.exists()
        with locked_folder(self.path):
            try:
                yield
            finally:
                if is_new and not self.exists():
                    shutil.rmtree(self.path, ignore_errors=True)

    def move_aside(self) -> Path:
        """Move the contents to a new NAME.old-N beside the folder, and return that. The held lock file stays."""
        real = self.path.resolve()  # a link must go on pointing at the run
        names = (real.with_name(f"{real.name}.old-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        try:
            real.rename(aside)
        except OSError as error:
            raise UserError(f"--restart cannot move {real}: {error.strerror}.", "Choose another output.") from None
        real.mkdir()
        (aside / LOCK_FILE).rename(real / LOCK_FILE)
        return aside
