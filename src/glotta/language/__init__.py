"""Names languages by their codes, and identifies the language of a text."""

from glotta.language.codes import Language
from glotta.language.identifier import identify, main_languages

__all__ = ["Language", "identify", "main_languages"]
