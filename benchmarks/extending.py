"""What 4,000 new tokens save on SmolLM2-135M in each language, and how many English tokens they change."""

import tempfile
from collections import Counter
from pathlib import Path

from transformers import AutoTokenizer

import glotta
from glotta.records.texts import Texts

BASE = "HuggingFaceTB/SmolLM2-135M"
TEXT = Path("../shared/data/text")
RUSSIAN, ENGLISH = TEXT / "ru_anna_karenina.txt", TEXT / "en_shakespeare.txt"
NEW_TOKENS = 4000


def read(path: Path) -> str:
    documents = Texts.of(path, skip_bad_records=False).documents("Reading")
    return "\n".join("".join(document.pieces) for document in documents)


def extended(text: str, folder: Path) -> Path:
    """From the first 90% of `text`."""
    (corpus := folder.with_suffix(".txt")).write_text(text[: len(text) * 9 // 10], encoding="utf-8")
    return glotta.extend_tokenizer(BASE, corpus, new_tokens=NEW_TOKENS, output=folder, calibrate=False)


def tokens(work: Path) -> None:
    old, english = AutoTokenizer.from_pretrained(BASE).backend_tokenizer, read(ENGLISH)
    english_ids = Counter(old.encode(english).ids)
    print(
        "| text | new tokens | tokens saved | English tokens changed | unreachable | round trip |\n" + "|---" * 6 + "|"
    )
    for name in (RUSSIAN.name, "pt_novels.jsonl", "zh_red_chamber.parquet", "vi_news.txt"):
        text = read(TEXT / name)
        new = AutoTokenizer.from_pretrained(extended(text, work / name[:2])).backend_tokenizer
        held, added = text[len(text) * 9 // 10 :], new.get_vocab().keys() - old.get_vocab().keys()
        saved = 1 - len(new.encode(held)) / len(old.encode(held))
        changed = (english_ids - Counter(new.encode(english).ids)).total() / english_ids.total()
        unreachable = sum(len(new.model.tokenize(token)) != 1 for token in added)
        is_kept = new.decode(new.encode(held).ids) == held
        print(f"| {name} | {len(added):,} | {saved:.1%} | {changed:.3%} | {unreachable} | {is_kept} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        tokens(Path(folder))
