"""Plants faults in clean text, and counts which go and what is lost: `python -m benchmarks.preparing.faults CODE...`.

Languages without a shared text, and the foreign documents, come from the gettext catalogs under `--catalogs`.
"""

import argparse
import base64
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import regex

import glotta
from benchmarks.preparing import texts
from glotta.console import muted

# English, and the languages that are hardest to tell from each.
RIVALS = {
    "ru": "uk bg be", "vi": "fr id", "pt": "es gl it", "zh": "ja ko",
    "hi": "mr ne", "th": "km vi", "ar": "fa he", "el": "ru de", "ja": "zh_CN ko", "ko": "ja zh_CN", "tr": "az hu",
    "cs": "sk pl", "uk": "ru be", "ta": "ml te", "fa": "ar ru",
    "ast": "es gl pt", "fur": "it ca fr", "szl": "pl cs sk",
}  # fmt: skip
UNKNOWN = ("ast", "fur", "szl")  # to the identifier

_SIZES = [800, 2000, 5000, 1200, 3000]
_DOCUMENTS, _PLANTED, _SAMPLE_CHARACTERS = 200, 60, 8000
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\p{Thai}{1,5}|\w+")
_FOOTER = "© 2024 Example Media. All rights reserved. Terms of use · Privacy policy"


def near_copy(text: str, lots: random.Random) -> str:
    """With 1 to 5% of its words replaced, or without its end, or with a line more."""
    words, kind = _WORD.findall(text), lots.randrange(4)
    if kind == 0:
        return text[: int(len(text) * lots.uniform(0.8, 0.95))]
    if kind == 1:
        return f"{' '.join(lots.choices(words, k=8))}.\n{text}"
    rate = lots.uniform(0.01, 0.05)
    return _WORD.sub(lambda word: lots.choice(words) if lots.random() < rate else word[0], text)


def junk(text: str, lots: random.Random) -> str:
    words = _WORD.findall(text)
    kinds = [
        "\n".join(" | ".join(str(lots.randrange(10**5)) for _ in range(8)) for _ in range(20)),
        base64.encodebytes(lots.randbytes(900)).decode(),
        f"{' '.join(lots.choices(words, k=12))}. " * 15,
        " ".join(lots.choices(lots.sample(words, 5), k=300)),
        "\n".join(lots.choices(words, k=40)),
    ]
    return lots.choice(kinds)


def planted(clean: list[str], foreign: list[str], lots: random.Random) -> list[dict]:
    """Each id is a kind of document, and the number of the clean one that it is made from."""
    made = [("clean", number, text) for number, text in enumerate(clean)]
    chosen = lots.sample(range(len(clean)), min(2 * _PLANTED, len(clean) * 4 // 5))
    made += [("exact", number, clean[number]) for number in chosen[::2]]
    made += [("near", number, near_copy(clean[number], lots)) for number in chosen[1::2]]
    made += [("foreign", number, text) for number, text in enumerate(foreign)]
    made += [("junk", number, junk(text, lots)) for number, text in enumerate(clean[:30])]
    lots.shuffle(made)
    return [
        {
            "id": f"{kind} {number}",
            "text": f"{text}\n{_FOOTER}" if kind in ("clean", "exact") and number % 3 == 0 else text,
        }
        for kind, number, text in made
    ]


def measure(code: str, catalogs: list[Path], folder: Path, seed: int) -> dict:
    lots = random.Random(seed)
    own = (
        texts.shared_paragraphs(code) if code in texts.SHARED_LANGUAGES else texts.translated_sentences(code, catalogs)
    )
    documents = texts.documents_of(own, _SIZES)
    lots.shuffle(documents)
    options = {"language": code}
    if code in UNKNOWN:
        sample = ""
        while len(sample) < _SAMPLE_CHARACTERS:
            sample += f"{documents.pop()}\n"
        (folder / "sample.txt").write_text(sample, encoding="utf-8")
        options["language_sample"] = folder / "sample.txt"
    rivals = [
        texts.documents_of(texts.translated_sentences(each, catalogs), _SIZES) for each in ["en", *RIVALS[code].split()]
    ]
    foreign = [text for rival in rivals for text in lots.sample(rival, min(len(rival), 100 // len(rivals)))]
    clean = documents[:_DOCUMENTS]
    records = planted(clean, foreign, lots)
    (folder / "input.jsonl").write_text("\n".join(map(json.dumps, records)))
    corpus = glotta.prepare(folder / "input.jsonl", output=folder / "corpus", workers=1, **options)
    return scores(clean, records, {each["id"]: each["text"] for each in texts.records_in(corpus.folder / "data")})


def scores(clean: list[str], records: list[dict], kept: dict[str, str]) -> dict:
    """A copy has gone if it or its original has. Clean text is lost if its words are in no copy that is kept."""
    planted, gone = Counter(), Counter()
    for kind, number in (record["id"].split() for record in records):
        planted[kind] += 1
        gone[kind] += f"{kind} {number}" not in kept or (kind in ("exact", "near") and f"clean {number}" not in kept)
    lost = total = 0
    for number, text in enumerate(clean):
        words = Counter(_WORD.findall(text))
        left = Counter(_WORD.findall(" ".join(kept.get(f"{kind} {number}", "") for kind in ("clean", "exact", "near"))))
        lost, total = lost + (words - left).total(), total + words.total()
    found = {kind: f"{gone[kind]}/{planted[kind]}" for kind in ("exact", "near", "foreign", "junk")}
    footers = sum(_FOOTER in text for text in kept.values())
    return {"documents": len(clean), **found, "footers left": footers, "clean text lost": round(lost / total, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", default=list(RIVALS))
    parser.add_argument("--catalogs", nargs="+", type=Path, default=[Path("/usr/share/locale")])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for code in arguments.languages:
        with tempfile.TemporaryDirectory() as folder, muted(True):
            print(
                json.dumps({"language": code} | measure(code, arguments.catalogs, Path(folder), arguments.seed)),
                flush=True,
            )


if __name__ == "__main__":
    main()
