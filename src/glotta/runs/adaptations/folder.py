"""The folder of `glotta adapt`: its data, a recipe and a run for each stage, and the result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import StrictBool

from glotta.errors import UserError
from glotta.runs.adaptations.summary import Scores, Summary
from glotta.runs.checkpoints import require_known_format
from glotta.runs.folder import RunFolder
from glotta.runs.job import JobFolder
from glotta.storage import as_type, atomic, refusing_damage

T = TypeVar("T")

_FORMAT = 1
_REMEDY = "Restore it, run each stage's recipe with `glotta train`, or adapt again with --restart."


@dataclass
class _Notes:
    """The shape of adaptation.json."""

    request: dict[str, str | float | list[str] | None]
    course: dict[str, Any]
    before: Scores | None = None
    made_from: dict[str, str] | None = None
    finished: StrictBool = False


@dataclass(frozen=True)
class AdaptationFolder(JobFolder):
    record_name = "adaptation.json"
    kind = "an adaptation"
    written = ("model", "data", "extended", "[1-9]-*-base", "adaptation.json", "summary.json", "report.html")

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def extended(self) -> Path:
        return self.path / "extended"

    @property
    def own_replay(self) -> Path:
        return self.data / "own-replay"

    @property
    def continuations(self) -> Path:
        return self.data / "continuations.jsonl"

    def recipe_of(self, stage: str) -> Path:
        return self.path / f"{stage}.yaml"

    def stages_begun(self) -> list[RunFolder]:
        """The stages' runs in order, up to the first that has not finished. Any later one is outdated."""
        runs = [RunFolder(self.path / recipe.stem) for recipe in sorted(self.path.glob("[1-9]-*.yaml"))]
        return runs[: next((number for number, run in enumerate(runs, start=1) if not run.is_finished()), None)]

    def recall(self, key: str) -> Any:
        """The value of `key` in adaptation.json, or None."""
        return self._notes().get(key)

    def plan(self, kind: type[T]) -> T:
        """The stored plan, as the dataclass `kind`."""
        with refusing_damage(self._record, _REMEDY):
            return as_type(kind, self.recall("course"))

    def note(self, **values: Any) -> None:
        """Store `values` in adaptation.json, keeping its other keys."""
        self._write_record(self._notes() | values)

    def is_finished(self) -> bool:
        return bool(self.recall("finished")) and self.model.is_dir()

    def require_same_request(self, request: dict[str, Any]) -> None:
        """Raise if `request` differs from the one that started this adaptation, and list the differences.

        String values are fingerprints, so the message does not print them. It prints any other value.
        """
        earlier = self.recall("request") or request
        differences = [
            f"\n  {flag}: the contents differ"
            if isinstance(value, str) and earlier.get(flag)
            else f"\n  {flag}: was {_shown(earlier.get(flag))}, now {_shown(value)}"
            for flag, value in request.items()
            if earlier.get(flag) != value
        ]
        if differences:
            raise UserError(
                f"{self.path} belongs to a different adaptation:{''.join(differences)}",
                "Change that back, choose another output, or pass --restart to move the old one aside.",
            )

    def summary(self) -> Summary:
        if not self.is_finished():
            raise UserError(f"{self.path} is an adaptation that has not finished.", "Run `glotta adapt` again first.")
        try:
            return Summary.model_validate_json((self.path / "summary.json").read_bytes())
        except (OSError, ValueError):
            raise UserError(f"{self.path}: summary.json cannot be read.", "Remove it and run `glotta adapt`.") from None

    def has_summary(self) -> bool:
        return self.is_finished() and (self.path / "summary.json").exists()

    def finish(self, summary: Summary) -> None:
        atomic.write_json(self.path / "summary.json", summary.model_dump(mode="json"))
        self.note(before=summary.before.model_dump(mode="json", include=set(Scores.model_fields)), finished=True)

    def _notes(self) -> dict[str, Any]:
        if not self.exists():
            return {"format": _FORMAT}
        with refusing_damage(self._record, _REMEDY):
            notes = atomic.read_json(self._record)
            require_known_format(notes["format"], self.path, newest=_FORMAT)
            as_type(_Notes, notes)
        return notes


def _shown(value: Any) -> str:
    return (
        "absent"
        if value is None
        else "given"
        if isinstance(value, str)
        else value[0]
        if isinstance(value, list)
        else f"{value:,.12g}"
    )
