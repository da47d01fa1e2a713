"""Preference tuning with TRL's DPOTrainer: `python -m benchmarks.peers.trl_dpo SPEC.json RESULT.json`.

The spec holds `model`, `data` (JSON Lines of `prompt`, `chosen` and `rejected`), `lora` and `config` (DPOConfig's).
"""

import json
import sys
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer

from benchmarks.peers.measure import COMMON, train_and_measure


def main(spec_path: Path, result_path: Path) -> None:
    spec = json.loads(spec_path.read_bytes())
    trainer = DPOTrainer(
        model=spec["model"],
        train_dataset=Dataset.from_list(list(map(json.loads, Path(spec["data"]).read_bytes().splitlines()))),
        peft_config=LoraConfig(task_type="CAUSAL_LM", **spec["lora"]),
        args=DPOConfig(output_dir=str(result_path.parent / "run"), **COMMON, **spec["config"]),
    )
    result_path.write_text(json.dumps(train_and_measure(trainer)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
