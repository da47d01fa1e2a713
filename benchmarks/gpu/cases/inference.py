"""`eval`, `generate` and `export` on an adapter that has learned a few answers by heart, against the plain model."""

from pathlib import Path

import torch
from peft import PeftModel
from torch import nn

import glotta
from benchmarks.gpu import small
from benchmarks.gpu.bench import Bench, Figures, faults
from benchmarks.gpu.plain import distance, plain_model, rounded_to, summed_loss
from benchmarks.gpu.synthetic import Chats, Language, Lengths, write_records
from benchmarks.gpu.weights import write_model
from glotta.hardware.devices import DTYPES

_LEARNED = Chats(0, Lengths(6, 0.6, 20), Lengths(4, 0.3, 6))
_LOSS_TOLERANCE, _LOGIT_TOLERANCE = 0.01, 0.03


def compare(bench: Bench, kind: str) -> Figures:
    quantize, shape = "nf4" if kind == "nf4" else None, small.shape_for(bench)
    if quantize:
        small.require_package("bitsandbytes")
    base, language = write_model(bench.folder / "base", shape), Language(shape["vocab_size"])
    chats = language.chats(3, _LEARNED)
    learned = write_records(bench.folder / "learned.jsonl", chats)
    scored = write_records(bench.folder / "scored.jsonl", chats + language.chats(5, small.chats_for(bench)))
    train = {"steps": 40, "batch_size": len(chats), "learning_rate": 1e-2 if bench.rehearse else 2e-3}
    recipe = bench.recipe(base, learned, model={"quantize": quantize}, lora={}, train=train)
    run, options = glotta.train(recipe), {"device": bench.device, "quantize": quantize}

    plain = plain_model(base, bench.device)
    plain = rounded_to("nf4", plain, DTYPES[bench.card.precision]) if quantize else plain
    plain = PeftModel.from_pretrained(plain, run.model).eval()
    samples = glotta.check(recipe, [f"data.train={scored}"], show=8).samples
    with torch.no_grad():
        total = sum(summed_loss(plain, sample.input_ids, sample.labels).item() for sample in samples)
    expected = total / sum(label >= 0 for sample in samples for label in sample.labels)
    loss_error = abs(glotta.evaluate(run, scored, **options).loss / expected - 1)

    questions, answers = ([chat["messages"][turn]["content"] for chat in chats] for turn in (0, 1))
    prompts = write_records(bench.folder / "prompts.jsonl", [{"prompt": question} for question in questions])
    alone = glotta.generate(run, questions[0], max_new_tokens=16, **options)
    batched = [record["generated"] for record in glotta.generate_file(run, prompts, max_new_tokens=16, **options)]

    exported = glotta.export(run, format="hf", output=bench.folder / "export", language=[])  # needs no identifier
    logit_error = _logit_error(exported.folder, plain, samples[0].input_ids)
    return {"training_loss": run.loss, "loss_error": loss_error, "export_error": logit_error} | faults(
        {
            "eval's loss differs from the plain model's": not loss_error <= _LOSS_TOLERANCE,
            f"generate answers {alone!r}, not {answers[0]!r}": alone != answers[0],
            f"generate answers a batch with {batched}, not {answers}": batched != answers,
            "the exported model's logits differ from the trained model's": not logit_error <= _LOGIT_TOLERANCE,
        }
    )


@torch.no_grad()
def _logit_error(exported: Path, plain: nn.Module, tokens: list[int]) -> float:
    models, row = (plain_model(exported, plain.device), plain), torch.tensor([tokens], device=plain.device)
    return distance(*({"logits": model(input_ids=row).logits} for model in models))
