"""Interactive chat, with the history trimmed to fit the model's context."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from glotta.console import counted, log
from glotta.errors import UserError
from glotta.inference.generation import Generator
from glotta.inference.sampling import Sampling
from glotta.inference.streaming import Printer, TextStream
from glotta.records import Message

_COMMAND = re.compile(r"/[a-z]+")
_HELP = "/reset forgets the conversation, /exit leaves, and Ctrl-C ends an answer."


class Chat:
    """The history of one conversation, and the next answer in it."""

    def __init__(self, generator: Generator, sampling: Sampling, system: str | None) -> None:
        self._generator, self._sampling = generator, sampling
        self._decoder = generator.decoder  # the weights load now, not while the first question waits
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        self._answers = 0

    @property
    def messages(self) -> list[Message]:
        return self._opening + self._turns

    def reset(self) -> None:
        self._turns = []

    def ask(self, question: str, write: Callable[[str], None]) -> None:
        """Writes the answer as it comes, and a line break. Ctrl-C ends it, and what was written is remembered."""
        generator = self._generator
        turns, ids = self._fitted([*self._turns, {"role": "user", "content": question}])
        stream, remark = TextStream(generator.decode, write), None
        try:
            (result,) = self._decoder.continue_all([ids], self._sampling.reseeded(self._answers), watcher=stream)
            if not result.has_stopped:
                remark = generator.why_cut(len(result.ids), self._sampling)
        except KeyboardInterrupt:
            remark = "Interrupted."
        write("\n")
        if remark:
            log.info("%s", remark)
        self._turns = [*turns, {"role": "assistant", "content": stream.text}]
        self._answers += 1

    def _fitted(self, turns: list[Message]) -> tuple[list[Message], list[int]]:
        """The latest turns that leave room for an answer, and their prompt. The system turn always stays."""
        context = self._generator.model.context
        for start in range(0, len(turns), 2):
            ids = self._generator.encode_chat(self._opening + turns[start:])
            if context is None or len(ids) + min(self._sampling.max_new_tokens, context // 2) <= context:
                break
        self._generator.require_room(ids)
        if start:
            log.info("The context is full, so the history loses its oldest %s.", counted(start // 2, "exchange"))
        return turns[start:], ids


def converse(conversation: Chat) -> None:
    """Answers each line of standard input on standard output, until /exit or the end."""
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
                conversation.ask(line, Printer())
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
