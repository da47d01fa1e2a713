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
        if self.system and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self.system}, *messages]
        return generator.encode_chat(messages, tools, self.answer_start)


def answer_prompts(
    generator: Generator, prompts: Sequence[Prompt], framing: Framing, sampling: Sampling, batch_size: int
) -> Iterator[dict[str, Any]]:
    """Each record with its answer, in order. Every prompt is checked before the weights load."""
    encoded, cut = [_encoded(generator, prompt, framing) for prompt in prompts], 0
    results = generator.decoder.continue_all(encoded, sampling, batch_size)
    with Progress("Answering", len(prompts)) as progress:
        for done, (prompt, result) in enumerate(zip(prompts, results, strict=True), start=1):
            cut += not result.has_stopped
            progress.update(done, f"{done:,}/{len(prompts):,} prompts")
            yield prompt.record | {ANSWER_KEY: framing.answer_start + generator.decode(result.ids)}
    if cut:
        limit = f"{sampling.max_new_tokens:,} new tokens or the end of the context"
        log.info("Cut short at %s: %s of %s.", limit, f"{cut:,}", counted(len(prompts), "answer"))


def _encoded(generator: Generator, prompt: Prompt, framing: Framing) -> list[int]:
    try:
        generator.require_room(ids := framing.encode(generator, prompt.messages, prompt.tools))
    except UserError as error:
        raise UserError(f"{prompt.place}: {error.problem}", error.remedy) from None
    return ids
