"""Peak memory and time of one export: `python -m benchmarks.exporting [MODEL] [--format gguf]`. Linux only.

Without MODEL, it exports a LoRA adapter on a random model with the shape and the vocabulary size of Qwen2.5-1.5B.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import threading
import time
from pathlib import Path

_SHAPE = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28, "vocab_size": 151_936}
_HEADS = {"num_attention_heads": 12, "num_key_value_heads": 2}


def megabytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kibibytes) * 1024 / 1e6)


def write_random_adapter(folder: Path) -> None:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config

    config = Qwen2Config(**_SHAPE, **_HEADS, tie_word_embeddings=True, name_or_path=str(folder / "base"))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "base")
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder / "base")
    get_peft_model(model, LoraConfig(target_modules="all-linear")).save_pretrained(folder / "adapter")


def measure(model: str | Path, **options: str | Path | None) -> dict[str, int]:
    """Private memory is what the system cannot take back, unlike mapped files. Its peak has to be sampled."""
    import glotta.exporting.hf.export  # with torch, transformers and peft

    private, done, started = [megabytes("RssAnon")], threading.Event(), time.monotonic()

    def sample() -> None:
        while not done.wait(0.005):
            private.append(megabytes("RssAnon"))

    threading.Thread(target=sample, daemon=True).start()
    glotta.export(model, **options)
    done.set()
    memory = {"libraries_mb": private[0], "private_mb": max(private), "with_mapped_files_mb": megabytes("VmHWM")}
    return memory | {"seconds": round(time.monotonic() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--format", choices=["hf", "gguf"], default="hf")
    parser.add_argument("--type")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        if not arguments.model:
            with multiprocessing.Pool(1) as pool:  # so that its memory is not counted
                pool.apply(write_random_adapter, [Path(folder)])
        model = arguments.model or Path(folder, "adapter")
        print(json.dumps(measure(model, format=arguments.format, type=arguments.type, output=Path(folder, "out"))))


if __name__ == "__main__":
    main()
