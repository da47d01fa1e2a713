"""A Qwen2 from scratch with `transformers.Trainer`: `python -m benchmarks.peers.trainer_lm SPEC.json RESULT.json`.

The spec holds `shape` (Qwen2Config's arguments), `tokenizer`, `data` (JSON Lines of `text`), `length` and `config`
(TrainingArguments'). The model is saved in `run/model`, beside the result.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import (
    AutoTokenizer,
    PreTrainedTokenizerBase,
    Qwen2Config,
    Qwen2ForCausalLM,
    Trainer,
    TrainingArguments,
    set_seed,
)

from benchmarks.peers.measure import COMMON, train_and_measure


def windows(path: Path, tokenizer: PreTrainedTokenizerBase, length: int) -> torch.Tensor:
    """The documents end to end, cut into full rows: no padding, and no mask to slow attention down."""
    texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
    ids = [id_ for document in tokenizer(texts)["input_ids"] for id_ in (*document, tokenizer.eos_token_id)]
    return torch.tensor(ids[: len(ids) - len(ids) % length]).view(-1, length)


def main(spec_path: Path, result_path: Path) -> None:
    spec, run = json.loads(spec_path.read_bytes()), result_path.parent / "run"
    set_seed(0)
    config = Qwen2Config(use_cache=False, **spec["shape"])
    tokenizer = AutoTokenizer.from_pretrained(spec["tokenizer"], config=config)  # as it is loaded beside the model
    config.vocab_size = len(tokenizer)
    trainer = Trainer(
        Qwen2ForCausalLM(config),
        TrainingArguments(output_dir=str(run), **COMMON, **spec["config"]),
        train_dataset=[
            {"input_ids": row, "labels": row} for row in windows(Path(spec["data"]), tokenizer, spec["length"])
        ],
    )
    result = train_and_measure(trainer, tokens_per_step=spec["length"] * trainer.args.train_batch_size)
    trainer.save_model(run / "model")
    tokenizer.save_pretrained(run / "model")
    result_path.write_text(json.dumps(result))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
