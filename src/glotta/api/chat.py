"""`glotta chat`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from glotta.api.scope import command_scope
from glotta.console import log
from glotta.errors import UserError
from glotta.inference import Sampling
from glotta.records import Message

if TYPE_CHECKING:
    from glotta.inference.chat import Chat

_COMMAND = re.compile(r"/[a-z]+")
_HELP = "/reset forgets the conversation, /exit leaves, and Ctrl-C ends an answer."


@command_scope()
def chat(
    model: str | os.PathLike[str],
    *,
    system: str | None = None,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> list[Message]:
    """Answers each line of standard input on standard output, until /exit or the end. Returns the history by then."""
    sampling = Sampling(max_new_tokens, temperature, top_p, seed, top_k, repetition_penalty)
    from glotta.inference.chat import Chat
    from glotta.inference.generation import Generator
    from glotta.inference.language_model import LanguageModel
    from glotta.model import Trust

    opened = LanguageModel(model, Trust(trust_remote_code, allow_pickle), device=device, quantize=quantize)
    generator = Generator(opened, opened.trust)
    if generator.chat is None:
        raise UserError(f"{opened.name} is not tuned to chat.", "To continue a text, use `glotta generate`.")
    with opened.in_use():
        _converse(conversation := Chat(generator, sampling, system))
    return conversation.messages


def _converse(conversation: "Chat") -> None:
    if is_typed := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - importing it gives `input` line editing and history
        log.info(_HELP)
    for line in _lines("> " if is_typed and sys.stdout.isatty() else ""):
        if line == "/reset":
            conversation.reset()
            log.info("The conversation is forgotten.")
        elif _COMMAND.fullmatch(line):
            log.warning("%s is not a command. %s", line, _HELP)
        elif line:
            try:
                conversation.ask(line, partial(print, end="", flush=True))
            except UserError as error:
                if not is_typed:  # the lines to come count on this one's answer
                    raise
                log.warning("%s", error)


def _lines(prompt: str) -> Iterator[str]:
    try:
        while (line := input(prompt).strip()) != "/exit":
            yield line
    except EOFError:
        if prompt:
            print()
    except UnicodeDecodeError:
        raise UserError(f"The input is not {sys.stdin.encoding} text.", "Convert it to that encoding.") from None
