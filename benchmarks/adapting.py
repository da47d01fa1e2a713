"""What new tokens save and cost, on SmolLM2-135M.

python -m benchmarks.adapting tokens                 # tokens saved in each language, and English tokens changed
python -m benchmarks.adapting start                  # bits per byte before any training
python -m benchmarks.adapting trade 25000 0 250 4000 # `glotta adapt` on that budget, with each count of new tokens
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.tokenizer.texts import Texts

BASE = "HuggingFaceTB/SmolLM2-135M"
TEXT = Path(__file__).parent.parent.parent / "shared" / "data" / "text"
RUSSIAN, ENGLISH = TEXT / "ru_anna_karenina.txt", TEXT / "en_shakespeare.txt"
NEW_TOKENS = 4000


def read(path: Path) -> str:
    documents = Texts.of(path, skip_bad_records=False).documents("Reading")
    return "\n".join("".join(document.pieces) for document in documents)


def extended(text: str, folder: Path, *, calibrate: bool) -> Path:
    """From the first 90% of `text`."""
    (corpus := folder.with_suffix(".txt")).write_text(text[: len(text) * 9 // 10], encoding="utf-8")
    return glotta.extend_tokenizer(BASE, corpus, new_tokens=NEW_TOKENS, output=folder, calibrate=calibrate)


def tokens(work: Path) -> None:
    old, english = AutoTokenizer.from_pretrained(BASE).backend_tokenizer, read(ENGLISH)
    english_ids = Counter(old.encode(english).ids)
    print(
        "| text | new tokens | tokens saved | English tokens changed | unreachable | round trip |\n" + "|---" * 6 + "|"
    )
    for name in (RUSSIAN.name, "pt_novels.jsonl", "zh_red_chamber.parquet", "vi_news.txt"):
        text = read(TEXT / name)
        new = AutoTokenizer.from_pretrained(extended(text, work / name[:2], calibrate=False)).backend_tokenizer
        held, added = text[len(text) * 9 // 10 :], new.get_vocab().keys() - old.get_vocab().keys()
        saved = 1 - len(new.encode(held)) / len(old.encode(held))
        changed = (english_ids - Counter(new.encode(english).ids)).total() / english_ids.total()
        unreachable = sum(len(new.model.tokenize(token)) != 1 for token in added)
        is_kept = new.decode(new.encode(held).ids) == held
        print(f"| {name} | {len(added):,} | {saved:.1%} | {changed:.3%} | {unreachable} | {is_kept} |", flush=True)


def start(work: Path) -> None:
    text = read(RUSSIAN)
    models = {"the base": BASE, "the pieces' rows": extended(text, work / "pieces", calibrate=False)}
    models["calibrated"] = extended(text, work / "calibrated", calibrate=True)
    tokenizer, resized = AutoTokenizer.from_pretrained(work / "pieces"), AutoModelForCausalLM.from_pretrained(BASE)
    torch.manual_seed(0)
    resized.resize_token_embeddings(len(tokenizer))
    for part in (tokenizer, resized):
        part.save_pretrained(work / "resized")
    models["transformers' resize"] = work / "resized"

    (work / "russian.txt").write_text(text[len(text) * 9 // 10 :][:9000], encoding="utf-8")
    (work / "english.txt").write_text(read(ENGLISH)[-8000:], encoding="utf-8")
    print("| new rows | Russian | English |\n|---|---|---|")
    for name, model in models.items():
        scores = (glotta.evaluate(model, work / file).bits_per_byte for file in ("russian.txt", "english.txt"))
        print(f"| {name} | " + " | ".join(f"{score:.3f}" for score in scores) + " |", flush=True)


def trade(work: Path, budget: int, *counts: int) -> None:
    keys = ("bits_per_byte", "replay_bits_per_byte", "english_bits_per_byte", "tokens_per_word")
    print("| budget | new tokens | Russian | replay | other English | tokens per word | speed |\n" + "|---" * 7 + "|")
    for count in counts:
        result = glotta.adapt(
            BASE, text=RUSSIAN, replay=ENGLISH, tokens=budget, new_tokens=count, output=work / str(count)
        )
        before, after = result.summary.before, result.summary.after
        changes = " | ".join(f"{getattr(after, key) / getattr(before, key) - 1:+.1%}" for key in keys)
        speed = after.characters_per_second / before.characters_per_second
        print(f"| {budget:,} | {count:,} | {changes} | {speed:.2f} |", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (tokens, start, trade)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        jobs[sys.argv[1]](Path(folder), *map(int, sys.argv[2:]))
