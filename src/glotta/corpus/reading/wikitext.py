"""Turns wikitext into plain text. Templates are not expanded, since their definitions are programs."""

from itertools import pairwise

import mwparserfromhell
import regex
from mwparserfromhell.nodes import Template, Text
from mwparserfromhell.wikicode import Wikicode

_NOT_PROSE = {"ref", "references", "table", "gallery", "imagemap", "timeline", "mapframe", "templatedata"}
_MEDIA = regex.compile(r"(?i)\.(png|jpe?g|gif|svg|webp|tiff?|ogg|og[av]|webm|wav|mp3|flac|pdf|djvu)\s*$")
_BEFORE_A_WORD = regex.compile(r"(?r)(\S |[(（\p{Han}\p{Hiragana}\p{Katakana}])\Z")  # a citation follows no space

# Applied in order, before parsing and after it.
_BEFORE = {
    r"(?s)<!--.*?(-->|\Z)": "",
    r"(?i)<br\s*/?>": "\n",
    r"(?m)(?<=^|[\p{P}--(])(?:[ \t]*\[\[[^\[\]|:\n]+:[^\[\]\n]*\]\])++[ \t]*$": "",  # categories, other languages
    r"-\{(?:[a-zA-Z]\|)?(?:zh(?:-[a-z]+)?:)?([^{};]*)[^{}]*\}-": r"\1",  # the first of a Chinese word's variants
}
_AFTER = {
    r"(?m)^[ :]*(\{\||[|!]).*": "",  # rows of a table that a template opens
    r"(?<=\w)''''(?=\w)|(?<=\b\w)'''(?=\w[^'\n]*''(?!'))": "’",  # an elided article before bold or italics
    r"'{2,}|__\w+__| ?[(（][ ,;，；]*[)）]": "",
}


def plain_text(wikitext: str) -> str:
    # Bold and italics are often left open, which would hide all that follows from the parser.
    code = mwparserfromhell.parse(_replaced(wikitext, _BEFORE), skip_style_tags=True)
    for tag in code.filter_tags():
        if str(tag.tag).strip().lower() in _NOT_PROSE:
            tag.contents = ""
    for link in code.filter_wikilinks():
        if _MEDIA.search(str(link.title)):
            link.text = ""
    _spell_out_templates(code)
    lines = _replaced(code.strip_code(), _AFTER).split("\n")
    return "\n".join(" ".join(line.split()) for line in lines if any(map(str.isalnum, line)))


def _spell_out_templates(code: Wikicode) -> None:
    """Puts its unnamed values in place of a template that stands for a word, such as a date or a length."""
    for number, (before, node) in enumerate(pairwise(list(code.nodes)), start=1):
        if isinstance(node, Template) and isinstance(before, Text) and _BEFORE_A_WORD.match(str(before)):
            values = [each.value.strip_code().strip() for each in node.params if not each.showkey]
            code.nodes[number] = Text(" ".join(values[-1:] if node.name.matches("lang") else values))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for pattern, replacement in replacements.items():
        text = regex.sub(pattern, replacement, text, flags=regex.VERSION1)
    return text
