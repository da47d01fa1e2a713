"""Names languages by their codes, and identifies the language of a text."""

from glotta.language.codes import Language
from glotta.language.identifier import Wanted, identify, main_languages

__all__ = ["Language", "Wanted", "identify", "main_languages"]
