"""What adaptations gained and lost, on the shared data: `python -m benchmarks.adapting ORIGINAL RESULT...`.

The results should have trained on the first nine tenths of the shared novel, and on nothing else here.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from benchmarks.harness import REPOSITORY
from glotta.runs import locate_model

DATA = REPOSITORY.parent / "shared" / "data"
_PASSAGES = 16  # of the novel's last tenth
_NEWS_LINES = 200


def texts(folder: Path, language: str) -> dict[str, Path]:
    news = {
        code: (DATA / "eval" / "ntrex" / f"{code}.txt").read_text("utf-8").splitlines() for code in (language, "en")
    }
    written = {f"news, {code}": "\n".join(lines[:_NEWS_LINES]) for code, lines in news.items()}
    if language == "ru":
        novel = (DATA / "text" / "ru_anna_karenina.txt").read_text("utf-8")
        end = novel[len(novel) * 9 // 10 :]
        written["the novel's end"] = "\n".join(end[len(end) * n // _PASSAGES :][:1100] for n in range(_PASSAGES))
    for name, text in written.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    return {name: folder / f"{name}.txt" for name in written}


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
        ids, start = (
            torch.tensor([asked["input_ids"] + tokenizer.encode(chat["generated"])]),
            len(asked["input_ids"]) - 1,
        )
        wanted = first(ids).logits[0, start:].log_softmax(1)
        found = (model(ids).logits[0, start:].log_softmax(1)[:, : wanted.shape[1]] for model in others)
        totals += torch.stack([(wanted.exp() * (wanted - each)).sum() for each in found])
        count += len(wanted)
    return [0.0, *(totals / count).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--language", choices=["ru", "vi", "pt"], default="ru")
    parser.add_argument("--prompts", type=int, default=48)
    arguments = parser.parse_args()
    models, limit = arguments.models, arguments.prompts

    def report(measure: str, values: list[float]) -> None:
        print(
            json.dumps({"measure": measure} | dict(zip(models, (round(each, 4) for each in values), strict=True))),
            flush=True,
        )

    with tempfile.TemporaryDirectory() as folder:
        for name, file in texts(Path(folder), arguments.language).items():
            report(f"bits per byte on {name}", [each.bits_per_byte for each in glotta.evaluate(models, file)])
        records = map(json.loads, (DATA / "chat" / "en_instructions.jsonl").read_text("utf-8").splitlines())
        prompts = [json.dumps({"prompt": each["instruction"]}) for each in records if not each.get("input")]
        (file := Path(folder, "prompts.jsonl")).write_text("\n".join(prompts), encoding="utf-8")
        english = glotta.evaluate(models, file, task="answers", language="en", limit=limit)
    report("English answers that stop", [each.stop_rate for each in english])
    report("KL on English chats", divergences(models, english[0].details))
    if arguments.language == "ru":
        russian = glotta.evaluate(models, DATA / "eval" / "ru_prompts.csv", task="answers", limit=limit)
        report("Russian answers that stop", [each.stop_rate for each in russian])
        report("answers in Russian", [each.language_rate for each in russian])
        pairs = glotta.evaluate(models, DATA / "eval" / "ru_minimal_pairs.csv", task="pairs")
        report("minimal pairs", [each.accuracy for each in pairs])


if __name__ == "__main__":
    main()
