"""How a line ends, and how the next is joined to it, in any script."""

import regex

UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u3000-\u303fー\uff00-\uffef]"
)
_END = regex.compile(r"""(?r)[\p{Sentence_Terminal}…:：]['"\p{Pi}\p{Pf}\p{Pe}]*$""")


def ends_a_sentence(line: str) -> bool:
    return bool(_END.match(line))


def joint_of(line: str, after: str) -> str:
    """What stands between two lines that are one."""
    is_in_an_address = line.endswith("/") and not line.endswith(" /")
    return "" if is_in_an_address or (UNSPACED.match(line[-1]) and UNSPACED.match(after)) else " "
