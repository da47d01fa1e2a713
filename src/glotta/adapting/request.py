"""What the user asked `glotta adapt` for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from glotta.console import shown_number
from glotta.errors import UserError
from glotta.recipe import MOST_TOKENS, Source
from glotta.records import BadRecord, Document, Texts, local_files, read_records, source_fingerprint
from glotta.runs import ModelFiles, local_model_files
from glotta.storage import fingerprint

LEAST_TOKENS = 1000  # for a step in each stage

_MOST_MINUTES = 10**6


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
    no_replay: bool = False
    quantize: str | None = None

    def __post_init__(self) -> None:
        if self.tokens is not None and self.minutes is not None:
            raise UserError("--tokens and --minutes exclude each other.", "Keep one.")
        if self.replay and self.no_replay:
            raise UserError("--replay and --no-replay exclude each other.", "Keep one.")
        if self.quantize not in (None, "nf4", "int8", "none"):
            raise UserError(f'--quantize is "{self.quantize}".', "Give nf4, int8 or none.")
        remedy = "or omit it for one pass over the text."
        if self.tokens is not None and not LEAST_TOKENS <= self.tokens <= MOST_TOKENS:
            allowed = f"at least {LEAST_TOKENS:,} and at most {MOST_TOKENS:,}"
            raise UserError(f"--tokens is {shown_number(self.tokens)}.", f"Give {allowed}, {remedy}")
        if self.minutes is not None and not 0 < self.minutes <= _MOST_MINUTES:
            raise UserError(
                f"--minutes is {self.minutes:g}.", f"Give a number above 0 and at most {_MOST_MINUTES:,}, {remedy}"
            )
        if self.new_tokens is not None and self.new_tokens < 0:
            raise UserError(f"--new-tokens is {self.new_tokens}.", "Give 0 or more, or omit it and glotta chooses.")

    @cached_property
    def replayed_chats(self) -> list[Source]:
        """Those sources of --replay that hold conversations, judging by their start."""
        sources = self.replay.sources if self.replay else []
        firsts = (
            next((each for each in read_records(source) if not isinstance(each, BadRecord)), None) for source in sources
        )
        return [
            source for source, first in zip(sources, firsts, strict=True) if first and not isinstance(first, Document)
        ]

    @property
    def replayed_text(self) -> Texts | None:
        sources = [each for each in self.replay.sources if each not in self.replayed_chats] if self.replay else []
        return replace(self.replay, sources=sources) if self.replay and sources else None

    def require_outside(self, output: Path) -> None:
        """Raise if `output` is inside a data source, where a resume would read the adaptation's own files as data."""
        for source in (source for texts in (self.text, self.replay, self.chat) if texts for source in texts.sources):
            if output.resolve().is_relative_to(Path(source.path).resolve()):
                raise UserError(f"--output lies in {source.path}, which is read as data.", "Choose a place outside it.")

    def input_files(self) -> Iterator[tuple[str, Path]]:
        """Each local file or folder that the adaptation reads, after the argument that names it."""
        yield from (("MODEL", path) for path in local_model_files(self.base.name))
        for flag, texts in {"--text": self.text, "--replay": self.replay, "--chat": self.chat}.items():
            for source in texts.sources if texts else ():
                yield from ((flag, path) for path in local_files(source))

    def identity(self) -> dict[str, Any]:
        """The arguments that must stay the same on a resume, by flag. Files count by their contents."""
        files = {"--text": self.text, "--replay": self.replay, "--chat": self.chat}
        return {
            "MODEL": self.base.fingerprint(allow_pickle=self.allow_pickle),
            **{flag: texts and fingerprint(*map(source_fingerprint, texts.sources)) for flag, texts in files.items()},
            "--tokens": self.tokens,
            "--minutes": self.minutes,
            "--new-tokens": self.new_tokens,
            "--no-replay": "given" if self.no_replay else None,
            "--quantize": self.quantize and [self.quantize],  # in a list, since a string is taken for a fingerprint
        }
