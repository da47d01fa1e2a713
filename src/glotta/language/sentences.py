"""Splitting text into sentences, by their punctuation."""

import regex

_END = regex.compile(
    r"""
    (?(DEFINE) (?<closers> ['"\p{Pi}\p{Pf}\p{Pe}\p{Cf}]{0,3} (\s»)? ))
    (?<= [[\p{Sentence_Terminal}…\u037e]--၊] (?&closers) ) (?= \s | $ ) (?! \s» (\s|$) )
        (?<! \b (\p{L} | \p{Lu}\p{Ll}) \. )  # an initial, or an abbreviation
    | (?<= [。．｡！？۔።] [\p{Pf}\p{Pe}]{0,3} ) (?= [\p{L}\p{Pi}\p{Ps}] )  # these need no space
    | (?<= [[\p{Thai}\p{Lao}།]--ๆ] ) (?= \s [^ๆ།] | $ )  # here a space is enough
    """,
    regex.VERBOSE | regex.VERSION1,
)


def sentences_of(text: str) -> list[str]:
    """Each sentence that ends in `text`, with the white space before it."""
    ends = [found.start() for found in _END.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
