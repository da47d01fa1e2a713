"""The small JSON files that training leaves for the report. A run may lack them, and resumes all the same."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from glotta.console import log
from glotta.data import Lengths
from glotta.storage import atomic


class _Stored(BaseModel):
    """A pydantic model that is saved in the run folder, as the JSON file named `file`."""

    file: ClassVar[str]

    @classmethod
    def read(cls, run: Path) -> Self | None:
        try:
            return cls.model_validate_json((run / cls.file).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            log.warning("%s cannot be read, so the report goes without it.", run / cls.file)
            return None

    def write(self, run: Path) -> None:
        atomic.write_json(run / self.file, self.model_dump(mode="json"))


class SourceSummary(BaseModel):
    name: str
    examples: int
    tokens: int
    passes: float  # over the whole run, as planned


class ShownExample(BaseModel):
    source: str
    sides: list[list[tuple[str, bool]]]  # one, or a pair's two: stretches of text, and whether each is a target


class DataSummary(_Stored):
    file = "data.json"

    sources: list[SourceSummary]
    validation_examples: int
    truncated: int
    dropped: int  # for their length
    skipped: int  # bad records
    lost_target_tokens: int
    lengths: list[Lengths]
    lengths_are_complete: bool  # or only of the start of each source
    examples: list[ShownExample]
    passages: list[str] = []  # short ones from all over the data, which show its languages. Older runs have none

    def text(self) -> list[str]:
        """Some of the text that the run learned."""
        sides = (side for example in self.examples for side in example.sides)
        return self.passages or ["".join(text for text, is_target in side if is_target) for side in sides]


class Answer(BaseModel):
    text: str
    is_cut: bool  # by the limit on new tokens


class Exchange(BaseModel):
    """A prompt, its continuation in the data, and the model's answers before and after training."""

    prompt: str
    expected: Answer  # how the data goes on
    before: Answer | None = None
    after: Answer | None = None


class Answers(_Stored):
    file = "answers.json"

    exchanges: list[Exchange] = []
    held_out: bool = False
    why_none: str | None = None
