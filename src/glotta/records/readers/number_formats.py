"""Shows a cell's value by its number format, as a spreadsheet in English does (ECMA-376, part 1, 18.8.31).

Padding, fills and colours are layout, and are left out. No maintained library does this.
"""

import operator
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|E[+-]|h+|m+|s+|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_USUAL_CONDITIONS: dict[int, list[tuple[str, int] | None]] = {  # by the number of sections
    1: [None],
    2: [(">=", 0), None],
    3: [(">", 0), ("<", 0), None],
}
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.IGNORECASE)
_CURRENCY = re.compile(r"\[\$([^-\]]*)(?:-(?:[0-9A-F]{1,6}|[a-z]+-[\w-]+))?\]", re.IGNORECASE)  # more: other numerals
_CODE = re.compile(r"[0#?.,%/@]|general|e[+-]|(h+|m+|s+)|\[(h+|m+|s+)\]")
_DIGITS = ("0", "#", "?")
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


class NotUnderstood(Exception):
    """The format has a part that is not understood."""


class _Token(NamedTuple):
    code: str  # empty for literal text
    text: str  # what it shows, unless its code is filled in


class _Section(NamedTuple):
    """The part of a format, between semicolons, for one range of values."""

    tokens: tuple[_Token, ...]
    condition: tuple[str, Decimal] | None

    @property
    def codes(self) -> list[str]:
        return [token.code for token in self.tokens]

    def filled(self, texts: dict[int, str]) -> str:
        return "".join(texts.get(index, token.text) for index, token in enumerate(self.tokens))

    def places(self, start: int, end: int) -> list[int]:
        """Where the digits' placeholders are, among the tokens from `start` to `end`."""
        return [index for index in range(start, end) if self.tokens[index].code in _DIGITS]

    def find(self, *codes: str) -> int:
        """Where the first of these codes is, or else the end."""
        return next((index for index, token in enumerate(self.tokens) if token.code in codes), len(self.tokens))


def format_number(number: Decimal, style: str) -> str:
    """Returns the number as `style` shows it. A duration is a number of days."""
    section, has_minus = _section_for(number, _sections(style))
    codes, size = section.codes, abs(number)
    if any(code.strip("[]")[:1] in _SECONDS for code in codes):
        texts = _duration(size, section)
    elif "general" in codes or "@" in codes:
        texts = {section.find("general", "@"): f"{size:f}"}
    elif re.search(r"[0#?]/[0-9#?]", "".join(token.code or token.text for token in section.tokens)) and "/" in codes:
        texts = _fraction(size, section)
    else:
        texts = _decimal(size, section)
    is_zero = bool(texts) and not re.search("[1-9]", "".join(texts.values()))  # once it is rounded
    shown = section.filled(texts).strip(" ")
    return f"-{shown}" if has_minus and shown and not is_zero else shown


def format_text(text: str, style: str) -> str:
    """Returns the text with whatever `style` puts around it."""
    if "@" not in style:
        return text
    section = _sections(style)[-1]
    if "@" not in section.codes or any(code.strip("[]")[:1] in _SECONDS for code in section.codes):
        return text
    around = section.filled({index: "\0" for index, code in enumerate(section.codes) if code == "@"})
    return around.strip(" ").replace("\0", text)


@lru_cache(maxsize=256)
def _sections(style: str) -> list[_Section]:
    sections: list[_Section] = []
    tokens: list[_Token] = []
    condition = None
    for part in (*_TOKEN.findall(style), ";"):
        if part == ";":
            sections.append(_Section(tuple(tokens), condition))
            tokens, condition = [], None
        elif match := _CONDITION.fullmatch(part):
            condition = match[1], Decimal(match[2])
        elif not (_COLOUR.fullmatch(part) or part[0] == "*"):
            tokens.append(_token(part))
    return sections


def _token(part: str) -> _Token:
    if _CODE.fullmatch(part.lower()):
        return _Token(part.lower(), part)
    if currency := _CURRENCY.fullmatch(part):
        return _Token("", currency[1])
    if part[0] in '["' and (len(part) == 1 or part[0] == "["):
        raise NotUnderstood
    if part.lower() in ("b", "d", "e", "g", "y"):  # parts of a date
        raise NotUnderstood
    return _Token("", {'"': part[1:-1], "\\": part[1:], "_": " "}.get(part[0], part))


def _section_for(number: Decimal, sections: list[_Section]) -> tuple[_Section, bool]:
    """Returns the section that applies, and whether a minus goes before it. One for negatives spells its own."""
    if len(sections) > 1 and "@" in sections[-1].codes:
        sections = sections[:-1]
    sections = sections[:3]
    for index, (section, default) in enumerate(zip(sections, _USUAL_CONDITIONS[len(sections)], strict=True)):
        condition = section.condition or default
        if condition is None:
            sign, bound = sections[0].condition or (">=", 0)
            return section, number < 0 and not (index == 1 and sign in (">", ">=") and bound <= 0)
        sign, bound = condition
        if _COMPARISONS[sign](number, bound):
            return section, number < 0 and not (sign in ("<", "<=", "=") and bound <= 0)
    raise NotUnderstood


def _rounded(number: Decimal, decimals: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-decimals), context=_EXACT)


def _decimal(number: Decimal, section: _Section) -> dict[int, str]:
    """Returns the text for each placeholder of a fixed or a scientific format."""
    codes, end = section.codes, section.find("e+", "e-")
    point = min(section.find("."), end)
    whole, decimals = section.places(0, point), section.places(point, end)
    if not (places := whole + decimals):
        return {}
    commas = [index for index in range(places[0], end) if codes[index] == "," and codes[index - 1] in (*_DIGITS, ",")]
    is_grouped = any(index < whole[-1] for index in commas) if whole else False
    thousands = sum(index > places[-1] or (bool(whole) and whole[-1] < index < point) for index in commas)
    number, texts = number.scaleb(2 * codes.count("%") - 3 * thousands), dict.fromkeys(commas, "")
    if end < len(codes):
        exponent = _exponent(number, len(whole), len(decimals))
        number = number.scaleb(-exponent)
        sign = "-" if exponent < 0 else "+" if codes[end] == "e+" else ""
        texts |= {end: section.tokens[end].text[0] + sign} | _whole(abs(exponent), section, end, len(codes))
    before, _, after = f"{_rounded(number, len(decimals)):f}".partition(".")
    for position, index in enumerate(decimals):
        texts[index] = after[position] if codes[index] == "0" or after[position:].strip("0") else ""
    if not whole:
        return texts | {point: f"{before.lstrip('0')}."}
    return texts | _whole(int(before), section, 0, point, is_grouped=is_grouped)


def _exponent(number: Decimal, whole: int, decimals: int) -> int:
    """Returns a multiple of the `whole` places before the point: of 3 for "##0.0E+0", as engineers write."""

    def of(value: Decimal) -> int:
        return value.adjusted() // whole * whole if whole else value.adjusted() + 1

    return of(_rounded(number, decimals - of(number))) if number else 0  # 9.99 may round up to 10


def _whole(number: int, section: _Section, start: int, end: int, *, is_grouped: bool = False) -> dict[int, str]:
    """Spreads the digits over the placeholders from the right. The first takes all that are left."""
    places = section.places(start, end)
    least = len("".join(section.tokens[index].code for index in places).lstrip("#?"))
    digits = list(str(number or "").zfill(least))
    for position in range(len(digits) - 4, -1, -3) if is_grouped else ():
        digits[position] += ","
    texts = {index: digits.pop() if digits else "" for index in reversed(places[1:])}
    return texts | {index: "".join(digits) for index in places[:1]}


def _fraction(number: Decimal, section: _Section) -> dict[int, str]:
    """Returns the text for each placeholder of "# ?/?", "??/??" or "# ?/8"."""
    spelled = "".join((token.code or token.text or " ")[0] for token in section.tokens)  # a character for each token
    if not (match := re.search(r"(?:([0#?,]+)[^0#?]+)?([0#?]+)/([1-9]\d*|[0#?]+)", spelled)):
        raise NotUnderstood
    if match[3][0] in _DIGITS:
        above, below = Fraction(number).limit_denominator(10 ** len(match[3]) - 1).as_integer_ratio()
    else:
        above, below = int(_rounded(number * int(match[3]), 0)), int(match[3])
    whole, above = divmod(above, below) if match[1] else (0, above)
    parts = [format(whole, "," if "," in match[1] else "")] if match[1] and (whole or not above) else []
    parts += [f"{above}/{below}"] if above or not match[1] else []
    return dict.fromkeys(range(*match.span()), "") | {match.start(): " ".join(parts)}


def _duration(days: Decimal, section: _Section) -> dict[int, str]:
    """Returns the text for each part of "[h]:mm:ss" or "mm:ss.0". A part in brackets does not wrap round."""
    decimals = section.places(section.find("."), len(section.tokens))
    seconds, _, after = f"{_rounded(days * 86400, len(decimals)):f}".partition(".")
    texts = dict(zip(decimals, after, strict=True))
    for index, code in enumerate(section.codes):
        if (unit := code.strip("[]")[:1]) in _SECONDS:
            count = int(seconds) // _SECONDS[unit]
            count = count if code[0] == "[" else count % (24 if unit == "h" else 60)
            texts[index] = str(count).zfill(min(len(code.strip("[]")), 2))
    return texts
