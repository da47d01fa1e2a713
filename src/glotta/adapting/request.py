"""What the user asked `glotta adapt` for."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotta.errors import UserError
from glotta.records import Texts, source_fingerprint
from glotta.runs import ModelFiles
from glotta.storage import fingerprint

LEAST_TOKENS = 1000  # for a step in each stage


@dataclass(frozen=True)
class Request:
    base: ModelFiles
    text: Texts
    replay: Texts | None
    chat: Texts | None
    tokens: int | None
    minutes: float | None
    new_tokens: int | None
    trust_remote_code: bool
    allow_pickle: bool

    def __post_init__(self) -> None:
        if self.tokens is not None and self.minutes is not None:
            raise UserError("--tokens and --minutes exclude each other.", "Keep one.")
        remedy = "or omit it for one pass over the text."
        if self.tokens is not None and self.tokens < LEAST_TOKENS:
            raise UserError(f"--tokens is {self.tokens}.", f"Give at least {LEAST_TOKENS:,}, {remedy}")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise UserError(f"--minutes is {self.minutes:g}.", f"Give a number above 0, {remedy}")
        if self.new_tokens is not None and self.new_tokens < 0:
            raise UserError(f"--new-tokens is {self.new_tokens}.", "Give 0 or more, or omit it and glotta chooses.")

    def require_outside(self, output: Path) -> None:
        """Raise if `output` is inside a data source, where a resume would read the adaptation's own files as data."""
        for source in (source for texts in (self.text, self.replay, self.chat) if texts for source in texts.sources):
            if output.resolve().is_relative_to(Path(source.path).resolve()):
                raise UserError(f"--output lies in {source.path}, which is read as data.", "Choose a place outside it.")

    def identity(self) -> dict[str, Any]:
        """The arguments that must stay the same on a resume, by flag. Files count by their contents."""
        files = {"--text": self.text, "--replay": self.replay, "--chat": self.chat}
        return {
            "MODEL": self.base.fingerprint(allow_pickle=self.allow_pickle),
            **{flag: texts and fingerprint(*map(source_fingerprint, texts.sources)) for flag, texts in files.items()},
            "--tokens": self.tokens,
            "--minutes": self.minutes,
            "--new-tokens": self.new_tokens,
        }
