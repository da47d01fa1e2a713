"""Answers to a whole file of prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from glotta.console import Progress, counted, log
from glotta.errors import UserError
from glotta.inference.generation import Generator
from glotta.inference.sampling import Sampling
from glotta.records import ANSWER_KEY, Message, Prompt
from glotta.tokenizer import Tools


@dataclass(frozen=True)
class Reply:
    text: str
    has_stopped: bool  # by itself

    @property
    def conclusion(self) -> str:
        """The text after any reasoning."""
        return self.text.rpartition("</think>")[2].strip()


@dataclass(frozen=True)
class Framing:
    """The system prompt and the start of the answer, which are added to each prompt."""

    system: str | None
    answer_start: str

    @classmethod
    def of(cls, generator: Generator, system: str | None, answer_start: str) -> "Framing":
        if generator.chat is None and (system or answer_start):
            raise UserError(
                "A system prompt or an answer's start needs a chat template, and this prompt is continued without one."
            )
        if generator.chat is None and not generator.is_raw:
            log.info("The model is not tuned to chat, so it continues the text.")
        return cls(system, answer_start)

    def encode(self, generator: Generator, messages: list[Message], tools: Tools = None) -> list[int]:
        if generator.chat is None:
            if len(messages) > 1 or tools:
                raise UserError("Several turns or tools need a chat template.", "Use a chat model, without --raw.")
            return generator.encode_text(messages[0]["content"])
        return generator.encode_chat(with_system(messages, self.system), tools, self.answer_start)

    def encode_prompt(self, generator: Generator, prompt: Prompt, *, must_fit: bool = False) -> list[int]:
        """The same for a record, which any error names."""
        try:
            ids = self.encode(generator, prompt.messages, prompt.tools)
            if must_fit or not ids:
                generator.require_room(ids)
        except UserError as error:
            raise UserError(f"{prompt.place}: {error.problem}", error.remedy) from None
        return ids


def with_system(messages: list[Message], system: str | None) -> list[Message]:
    """The messages after this system prompt, unless they have one of their own."""
    return (
        [{"role": "system", "content": system}, *messages] if system and messages[0]["role"] != "system" else messages
    )


def answer_prompts(
    generator: Generator, prompts: Sequence[Prompt], framing: Framing, sampling: Sampling, batch_size: int | None
) -> Iterator[dict[str, Any]]:
    """Each record with its answer, in order. Every prompt is checked before the weights load."""
    encoded, cut = [framing.encode_prompt(generator, prompt, must_fit=True) for prompt in prompts], 0
    results = generator.decoder.continue_all(encoded, sampling, batch_size)
    with Progress("Answering", len(prompts)) as progress:
        for done, (prompt, result) in enumerate(zip(prompts, results, strict=True), start=1):
            cut += not result.has_stopped
            progress.update(done, f"{done:,}/{len(prompts):,} prompts")
            yield prompt.record | {ANSWER_KEY: framing.answer_start + generator.decode(result.ids)}
    if cut:
        limit = f"{sampling.max_new_tokens:,} new tokens or the end of the context"
        log.info("Cut short at %s: %s of %s.", limit, f"{cut:,}", counted(len(prompts), "answer"))


def reply_to(
    generator: Generator, prompts: Sequence[list[int] | None], sampling: Sampling, *, one_line: bool = False
) -> list[Reply | None]:
    """The reply to each prompt that is not None. With `one_line`, a reply ends with its first line."""
    asked, replies, written = [ids for ids in prompts if ids], [], 0

    def watch(ids: list[int]) -> bool:
        """Moves the progress on by a token, since replies come in bursts."""
        nonlocal written
        if (written := written + 1) % 100 == 0:
            progress.update(written / sampling.max_new_tokens, f"{written:,} tokens")
        return one_line and "\n" in generator.decode(ids)

    with generator.model.in_use(), Progress(f"Asking {generator.model.name}", len(asked)) as progress:
        for result in generator.decoder.continue_all(asked, sampling, None, watch):
            text = generator.decode(result.ids)
            line, ends, _ = text.partition("\n") if one_line else (text, "", "")
            replies.append(Reply(line, result.has_stopped or bool(ends)))
    remaining = iter(replies)
    return [next(remaining) if ids else None for ids in prompts]
