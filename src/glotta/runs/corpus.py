"""The folder of `glotta prepare`: a corpus, what was removed from it, and the summary."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotta.errors import UserError
from glotta.runs.checkpoints import require_known_format
from glotta.runs.job import JobFolder
from glotta.storage import as_type, atomic, refusing_damage

_FORMAT = 1


@dataclass(frozen=True)
class CorpusFolder(JobFolder):
    record_name = "preparation.json"
    kind = "a prepared corpus"
    written = ("*",)

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def removed(self) -> Path:
        return self.path / "removed"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    @property
    def work(self) -> Path:
        """What the stages hand to each other. It goes when they have finished."""
        return self.path / ".work"

    def exists(self) -> bool:
        """A folder of the user's may hold data under the record's name, so that alone does not decide."""
        return super().exists() and (self.work.is_dir() or self.is_finished())

    def is_finished(self) -> bool:
        return self.summary_file.is_file() and self.data.is_dir()

    def begin(self, request: dict[str, str]) -> None:
        """Starts a preparation, unless one is here. `request` has a fingerprint for each flag."""
        if not self.exists():
            shutil.rmtree(self.work, ignore_errors=True)
            self.work.mkdir()
            self._write_record({"format": _FORMAT, "request": request})

    def require_same_request(self, request: dict[str, str]) -> None:
        with refusing_damage(self._record, "Prepare the corpus again with --restart."):
            record = atomic.read_json(self._record)
            require_known_format(record["format"], self.path, newest=_FORMAT)
            earlier = as_type(dict[str, str], record["request"])
        if changed := [flag for flag, value in request.items() if earlier.get(flag) != value]:
            raise UserError(
                f"{self.path} was prepared with other {' and '.join(changed)}.",
                "Change that back, choose another output, or pass --restart to move the old one aside.",
            )

    def finish(self, summary: dict[str, Any]) -> None:
        self.data.mkdir(exist_ok=True)
        self.removed.mkdir(exist_ok=True)
        atomic.write_json(self.summary_file, summary)

    def require_finished(self) -> None:
        if not self.is_finished():
            raise UserError(f"{self.path} is a corpus that is not yet prepared.", "Run `glotta prepare` again first.")
