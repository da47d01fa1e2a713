"""What adaptations gained and lost, on the shared data: `python -m benchmarks.adapting ORIGINAL RESULT...`.

For Russian, the results should have trained on the first nine tenths of the shared novel, and on nothing else here.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from benchmarks.harness import REPOSITORY
from glotta.runs import locate_model

DATA = REPOSITORY.parent / "shared" / "data"
PARTS = ("texts", "english", "russian", "pairs")

_PASSAGES = 16  # of the novel's last tenth
_PASSAGE_CHARACTERS = 1100
_NEWS_LINES = 200

Row = tuple[str, list[float]]  # a measure, and each model's value


def on_texts(models: list[str], folder: Path, language: str) -> Iterator[Row]:
    news = {code: DATA / "eval" / "ntrex" / f"{code}.txt" for code in (language, "en")}
    texts = {f"news, {code}": file.read_text("utf-8").splitlines()[:_NEWS_LINES] for code, file in news.items()}
    if language == "ru":
        novel = (DATA / "text" / "ru_anna_karenina.txt").read_text("utf-8")
        end = novel[len(novel) * 9 // 10 :]
        texts["the novel's end"] = [end[len(end) * n // _PASSAGES :][:_PASSAGE_CHARACTERS] for n in range(_PASSAGES)]
    for name, lines in texts.items():
        (file := folder / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
        yield f"bits per byte on {name}", [each.bits_per_byte for each in glotta.evaluate(models, file)]


def on_english_prompts(models: list[str], folder: Path, limit: int) -> Iterator[Row]:
    records = map(json.loads, (DATA / "chat" / "en_instructions.jsonl").read_text("utf-8").splitlines())
    prompts = [json.dumps({"prompt": each["instruction"]}) for each in records if not each.get("input")]
    (file := folder / "prompts.jsonl").write_text("\n".join(prompts), encoding="utf-8")
    results = glotta.evaluate(models, file, task="answers", language="en", limit=limit)
    yield "English answers that stop", [each.stop_rate for each in results]
    yield "KL on English chats", divergences(models, results[0].details)


def on_russian_prompts(models: list[str], limit: int) -> Iterator[Row]:
    results = glotta.evaluate(models, DATA / "eval" / "ru_prompts.csv", task="answers", limit=limit)
    yield "Russian answers that stop", [each.stop_rate for each in results]
    yield "answers in Russian", [each.language_rate for each in results]


def on_minimal_pairs(models: list[str]) -> Iterator[Row]:
    results = glotta.evaluate(models, DATA / "eval" / "ru_minimal_pairs.csv", task="pairs")
    yield "minimal pairs", [each.accuracy for each in results]


@torch.no_grad()
def divergences(models: list[str], chats: list[dict]) -> list[float]:
    """Each model's exact KL divergence from the first, along that one's answers. It uses plain transformers."""
    tokenizer = AutoTokenizer.from_pretrained(locate_model(models[0]).name)
    first, *others = (
        AutoModelForCausalLM.from_pretrained(locate_model(each).name, dtype=torch.float32) for each in models
    )
    totals, count = torch.zeros(len(others)), 0
    for chat in chats:
        asked = tokenizer.apply_chat_template([{"role": "user", "content": chat["prompt"]}], add_generation_prompt=True)
        ids = torch.tensor([asked["input_ids"] + tokenizer.encode(chat["generated"])])
        targets = ids.shape[1] - len(asked["input_ids"]) + 1
        wanted, *found = (model(ids, logits_to_keep=targets).logits[0].log_softmax(1) for model in (first, *others))
        totals += torch.stack([(wanted.exp() * (wanted - each[:, : wanted.shape[1]])).sum() for each in found])
        count += targets
    return [0.0, *(totals / count).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--language", choices=["ru", "vi", "pt"], default="ru")
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    arguments = parser.parse_args()
    models, limit = arguments.models, arguments.prompts
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "texts": on_texts(models, Path(folder), arguments.language),
            "english": on_english_prompts(models, Path(folder), limit),
            "russian": on_russian_prompts(models, limit),
            "pairs": on_minimal_pairs(models),
        }
        for part in arguments.only or (PARTS if arguments.language == "ru" else PARTS[:2]):
            for measure, values in parts[part]:
                by_model = {model: round(value, 4) for model, value in zip(models, values, strict=True)}
                print(json.dumps({"measure": measure} | by_model), flush=True)


if __name__ == "__main__":
    main()
