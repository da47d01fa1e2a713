"""Names languages by their codes, identifies the language of a text, and finds its sentences."""

from glotta.language.codes import Language
from glotta.language.identifier import Wanted, identify, main_languages
from glotta.language.sentences import sentences_of
from glotta.language.stretches import foreign_lines, twins_of

__all__ = ["Language", "Wanted", "foreign_lines", "identify", "main_languages", "sentences_of", "twins_of"]
