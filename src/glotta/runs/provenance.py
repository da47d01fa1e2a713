"""provenance.json, which lies in a run's model/: what the model was trained on, and until which step."""

from dataclasses import asdict, dataclass
from pathlib import Path

from glotta.errors import UserError
from glotta.runs.folder import RunFolder
from glotta.storage import read_json, write_json

PROVENANCE = "provenance.json"


@dataclass(frozen=True)
class Quantized:
    kind: str  # nf4 or int8
    precision: str  # that the weights were rounded to first


@dataclass(frozen=True)
class Provenance:
    """A file of its own, which goes wherever the model is copied, and which peft and vLLM do not read."""

    base_fingerprint: str | None = None  # of the full model's config.json and weights
    base_repository: str | None = None  # None for a base that is a folder
    base_revision: str | None = None  # the commit
    base_quantized: Quantized | None = None
    step: int | None = None  # whose weights these are
    planned_steps: int | None = None  # of the run, if this is a checkpoint from before its end

    def write(self, folder: Path) -> None:
        write_json(folder / PROVENANCE, {"written_by": "glotta", **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Provenance | None":
        """The record in a model's folder, or None if glotta has written none there."""
        if not (path := folder / PROVENANCE).exists():
            return None
        try:
            if (stored := read_json(path)).get("written_by") != "glotta":
                return None
            quantized = stored["base_quantized"] and Quantized(**stored["base_quantized"])
            base = stored["base_fingerprint"], stored["base_repository"], stored["base_revision"]
            return cls(*base, quantized, stored["step"], stored.get("planned_steps"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            remedy = "Restore it, or remove it to go on without a check of the base."
            raise UserError(f"{path} is damaged.", remedy) from None


def kept_step(run: RunFolder) -> int | None:
    """The step whose weights `keep_best` made a finished run's model. None for any other run."""
    identity = run.identity()
    if not (identity and identity.recipe.checkpoint.keep_best and run.is_finished()):
        return None
    recorded = Provenance.read(run.model)
    return recorded.step if recorded else run.best_step()
