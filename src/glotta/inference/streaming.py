"""Streams text as it is generated, in whole characters."""

from collections.abc import Callable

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
