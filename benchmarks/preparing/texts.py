"""Clean documents in many languages: the shared texts, and the translated messages of Debian's programs."""

import gettext
import gzip
import json
import re
import unicodedata
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.harness import REPOSITORY

TEXTS = REPOSITORY.parent / "shared" / "data" / "text"
SHARED_LANGUAGES = ("ru", "vi", "pt", "zh")

_NOT_PROSE = re.compile(r"[%<>{}_~&$\n\t\\=]|--|://")


def shared_paragraphs(code: str) -> list[str]:
    if code == "zh":
        text = "\n".join(pq.read_table(TEXTS / "zh_red_chamber.parquet")["text"].to_pylist())
    elif code == "pt":
        text = "\n".join(json.loads(line)["text"] for line in (TEXTS / "pt_novels.jsonl").open(encoding="utf-8"))
    else:
        name = {"ru": "ru_anna_karenina.txt", "vi": "vi_news.txt", "en": "en_shakespeare.txt"}[code]
        text = (TEXTS / name).read_text("utf-8")
    return [line.strip() for line in unicodedata.normalize("NFC", text).split("\n") if line.strip()]


def translated_sentences(code: str, folders: list[Path]) -> list[str]:
    """Those of the gettext catalogs under the folders. For "en", they are the originals of the German ones."""
    locale = "de" if code == "en" else code
    found = []
    for catalog in sorted(file for folder in folders for file in folder.glob(f"**/{locale}/LC_MESSAGES/*.mo")):
        if not catalog.name.startswith("iso"):  # lists of names
            with catalog.open("rb") as file:
                messages = gettext.GNUTranslations(file)._catalog
            pairs = ((key.rpartition("\x04")[2], text) for key, text in messages.items() if isinstance(key, str))
            sentences = ((english, text) for english, text in pairs if len(english) > 40 and english != text)
            found += [english if code == "en" else text for english, text in sentences]
    clean = (unicodedata.normalize("NFC", text.strip()) for text in found if not _NOT_PROSE.search(text))
    return list(dict.fromkeys(filter(None, clean)))


def documents_of(paragraphs: list[str], sizes: list[int]) -> list[str]:
    """Consecutive paragraphs, joined until they reach each of the sizes in bytes in turn."""
    documents, lines = [], []
    for paragraph in paragraphs:
        lines.append(paragraph)
        if len((text := "\n".join(lines)).encode()) >= sizes[len(documents) % len(sizes)]:
            documents, lines = [*documents, text], []
    return documents


def records_in(folder: Path) -> list[dict]:
    """Those of a corpus's data/ or removed/."""
    files = sorted(folder.rglob("*.jsonl.gz"))
    return [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
