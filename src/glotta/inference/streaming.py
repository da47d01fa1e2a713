"""Streams text as it is generated, in whole characters."""

from collections.abc import Callable

from glotta.console import for_stdout

UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to


class TextStream:
    """A decoder's watcher that writes an answer's new text. A character that spans tokens waits until it is whole."""

    def __init__(self, decode: Callable[[list[int]], str], write: Callable[[str], None]) -> None:
        self._decode, self._write = decode, write
        self.text = ""

    def __call__(self, ids: list[int]) -> bool:
        # Bytes that never become a character are left out too.
        text = self._decode(ids).replace(UNFINISHED, "")
        if text.startswith(self.text) and (new := text[len(self.text) :]):
            self.text = text
            self._write(new)
        return False


class Printer:
    """Prints a stream of text on standard output, as `for_stdout` would print all of it at once."""

    def __init__(self) -> None:
        self._held = ""

    def __call__(self, text: str) -> None:
        text = self._held + text
        self._held = "\r" if text.endswith("\r") else ""  # what comes next says whether it ends a line
        print(for_stdout(text.removesuffix("\r")), end="", flush=True)
