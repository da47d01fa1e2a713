"""Splitting text into sentences, in any script."""

import regex

_END = regex.compile(
    r"""(?<= [\p{Sentence_Terminal}…།] ['"\p{Pf}\p{Pe}]* ) (?= \s | $ )
      | (?<= [。！？] [\p{Pf}\p{Pe}]* ) (?! [。！？\p{Pf}\p{Pe}] )
      | (?<= [\p{Thai}\p{Lao}] ) (?= \s | $ )  # here a space ends a sentence""",
    regex.VERBOSE,
)


def sentences_of(text: str) -> list[str]:
    """Each sentence that ends in `text`, with the white space before it."""
    return _END.split(text)[:-1]
