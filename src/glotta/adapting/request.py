"""What the user asked `glotta adapt` for."""

import math
from dataclasses import dataclass
from typing import Any

from glotta.errors import UserError
from glotta.records import source_fingerprint
from glotta.runs.fingerprint import fingerprint
from glotta.runs.models import ModelFiles
from glotta.tokenizer.texts import Texts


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
            raise UserError("--tokens and --minutes exclude each other.\nKeep one.")
        for flag, budget in (("--tokens", self.tokens), ("--minutes", self.minutes)):
            if budget is not None and not 0 < budget < math.inf:
                raise UserError(f"{flag} is {budget:g}.\nGive a number above 0, or omit it for one pass over the text.")
        if self.new_tokens is not None and self.new_tokens < 0:
            raise UserError(f"--new-tokens is {self.new_tokens}.\nGive 0 or more, or omit it and glotta chooses.")

    def identity(self) -> dict[str, Any]:
        """What a resume must leave as it is. Files count by their contents."""
        files = {"--text": self.text, "--replay": self.replay, "--chat": self.chat}
        return {
            "MODEL": self.base.fingerprint(allow_pickle=self.allow_pickle),
            **{flag: texts and fingerprint(*map(source_fingerprint, texts.sources)) for flag, texts in files.items()},
            "--tokens": self.tokens,
            "--minutes": self.minutes,
            "--new-tokens": self.new_tokens,
        }
