"""Replaces e-mail addresses and IP numbers with those that are reserved for examples.

datatrove's own formatter misses an address that touches a Chinese character, and takes section numbers for IP numbers.
"""

import ipaddress

import regex

from glotta.corpus.document import Change, Document

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"

_EMAIL = regex.compile(
    r"""
    (?(DEFINE) (?<letter> [\p{Latin}\p{Cyrillic}\p{Greek}0-9] ))
    (?<! (?&letter) ) (?&letter) (?: (?&letter) | [._%+'-] ){0,63}+
    @ (?! [0-9]x \. )  # as in logo@2x.png
    (?: (?: (?&letter) | - ){1,63}+ \. ){1,8} (?: [A-Za-z]{2,24} | \p{Cyrillic}{2,8} | \p{Greek}{2} )
    """,
    regex.VERBOSE,
)
_LIKE_IPV4 = regex.compile(r"\.[0-9]+\.[0-9]+\.[0-9]")  # far quicker to look for
_IPV4 = regex.compile(
    r"""
    (?<! [0-9A-Za-z] | [0-9]\. | (?: \p{Sc} | (?i:vers|верс)\w{0,4} | 版本 ) \s? )  # not a sum or a version
    [0-9]{1,3} (?: \.[0-9]{1,3} ){3} (?! [0-9A-Za-z] | \.[0-9] )
    """,
    regex.VERBOSE,
)
_IPV6 = regex.compile(r"(?<![0-9A-Za-z:])[23][0-9A-Fa-f]{3}(?::[0-9A-Fa-f]{0,4}){2,7}(?![0-9A-Za-z:])")
_SECTION = regex.compile(r"(?m)^[ \t#]*([12]?[0-9](?:\.[12]?[0-9]){3})(?:\.[ \xa0]+\S|[ \xa0]+[\p{Lu}\p{Lo}])")


def pii(document: Document) -> Change:
    return Change(masked(document.text))


def masked(text: str) -> str:
    if "@" in text:
        text = "\n".join(_EMAIL.sub(EMAIL, line) if "@" in line else line for line in text.split("\n"))
    if _LIKE_IPV4.search(text):
        sections = set(_SECTION.findall(text))
        text = _IPV4.sub(lambda found: IPV4 if found[0] not in sections and _is_a_host(found[0]) else found[0], text)
    return _IPV6.sub(lambda found: IPV6 if _is_a_host(found[0]) else found[0], text)


def _is_a_host(number: str) -> bool:
    try:
        address = ipaddress.ip_address(number)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or number.startswith("255."))
