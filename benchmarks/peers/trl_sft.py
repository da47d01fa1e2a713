"""Chat tuning with TRL's SFTTrainer: `python -m benchmarks.peers.trl_sft SPEC.json RESULT.json`.

The spec holds `model`, `nf4` (whether to quantize it), `data` (JSON Lines of `messages`), `lora` (LoraConfig's
arguments) and `config` (SFTConfig's).
"""

import json
import sys
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from transformers import BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

from benchmarks.peers.measure import COMMON, train_and_measure


def load_chats(path: Path) -> Dataset:
    # Given as prompt and completion, TRL takes the loss on the answer alone, under any chat template.
    chats = [json.loads(line)["messages"] for line in path.read_bytes().splitlines()]
    return Dataset.from_list([{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats])


def main(spec_path: Path, result_path: Path) -> None:
    spec = json.loads(spec_path.read_bytes())
    dtype = spec["config"]["model_init_kwargs"]["dtype"]
    nf4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    trainer = SFTTrainer(
        model=spec["model"],
        quantization_config=BitsAndBytesConfig(load_in_4bit=True, **nf4) if spec["nf4"] else None,
        train_dataset=load_chats(Path(spec["data"])),
        peft_config=LoraConfig(task_type="CAUSAL_LM", **spec["lora"]),
        args=SFTConfig(output_dir=str(result_path.parent / "run"), **COMMON, **spec["config"]),
    )
    result_path.write_text(json.dumps(train_and_measure(trainer)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
