"""Telling encodings apart. A legacy encoding is only ever suggested, since a wrong guess would garble the text."""

import codecs
import re
import unicodedata

from glotta.records.strings import quoted

# These code pages differ in a few letters, too few for charset-normalizer. The commonest comes first and wins a tie.
_LATIN_ALPHABETS = {
    "cp1252": ("áàâãçéêíóôõúüºª", "áéíñóúüºª", "àâçéèêëîïôœùûü", "äöüßé", "àèéìòù", "åäöæøé", "áðéíóúýþæö"),
    "cp1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž"),
    "cp1254": ("çğıİöşüâî",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
    "cp1258": ("àáâăèéêíóôơùúưđ\u0300\u0301\u0303\u0309\u0323",),
}
_OTHER_ENCODINGS = "cp1251 koi8_r cp866 cp1253 cp1255 cp1256 cp874 gb18030 big5 cp932 euc_jp cp949 utf_16_le utf_16_be"
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def utf8_evidence(sample: bytes) -> tuple[int, int]:
    """How many characters beyond ASCII are valid UTF-8, and how many bytes are not."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    invalid = len(_ESCAPED_BYTE.findall(text))
    return len(text) - len(text.encode("ascii", "ignore")) - invalid, invalid


def unmarked_utf16(head: bytes) -> str | None:
    """UTF-16 without a BOM shows in its spaces, line ends and other ASCII, each of which has a NUL byte on one side."""
    if b"\0" not in head or (head.count(0) < len(head) / 50 and not utf8_evidence(head)[1]):
        return None
    fits = []
    for encoding in ("utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        unprintable = sum(unicodedata.category(character) in ("Cc", "Cn", "Co") for character in "".join(text.split()))
        spaces, plain = text.count(" ") + text.count("\n"), len(text.encode("ascii", "ignore"))
        if unprintable <= len(text) / 100 and (spaces or plain > len(text) / 2):
            fits.append((plain, encoding))
    return max(fits)[1] if fits else None


def encoding_advice(sample: bytes) -> str:
    if not (encoding := _latin_encoding(sample) or _other_encoding(sample)):
        return "Save it as UTF-8, or name its encoding with the source's encoding key."
    text = sample.decode(encoding, "ignore")
    start = max(found.start() - 10, 0) if (found := _NOT_ASCII.search(text)) else 0
    excerpt = quoted(" ".join(text[start : start + 50].split()))
    remedy = f"convert it with `iconv -f {encoding} -t utf-8`, or in a recipe add encoding: {encoding} to the source"
    return f"It looks like {encoding}: {excerpt}. If that reads right, {remedy}."


def _latin_encoding(sample: bytes) -> str | None:
    """The code page in which the accented letters best fit one language's alphabet."""
    high = bytes(byte for byte in sample if byte >= 0x80)
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{4,}", sample)))  # as whole words of other scripts are
    if not high or in_runs > len(high) / 4:
        return None
    best, best_fit = None, 0.8
    for encoding, alphabets in _LATIN_ALPHABETS.items():
        letters = [letter for letter in high.decode(encoding, "replace") if letter not in "‘’“”„«»–—…•°€£§¿¡\xa0"]
        for alphabet in alphabets:
            fit = sum(letter in alphabet or letter.lower() in alphabet for letter in letters)
            if (share := fit / len(letters) if letters else 1) > best_fit:
                best, best_fit = encoding, share
    return best


def _other_encoding(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # Keys and numbers would dilute the evidence, and a character that is cut in half would rule out its encoding.
    words = [word for word in re.split(rb'[\s",;]+', sample) if not word.isascii()]
    prose = b" ".join(words[:-1] or words)
    best = from_bytes(prose, cp_isolation=_OTHER_ENCODINGS.split(), preemptive_behaviour=False).best()
    return codecs.lookup(best.encoding).name if best else None
