"""Running llama.cpp's own programs on a GGUF, to get its token ids and logits."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from glotta.exporting.comparison import NotTheSame

TOKENIZE = "llama-tokenize"
DEBUG = "llama-debug"

# On the CPU and with an exact cache, so that any error is the file's.
_EXACT = ("-ngl", "0", "-ctk", "f32", "-ctv", "f32", "-fa", "off")


def token_ids(gguf: Path, text: str) -> list[int]:
    """The ids that llama.cpp gives `text`, without a BOS."""
    with tempfile.TemporaryDirectory() as folder:
        (prompt := Path(folder, "prompt.txt")).write_bytes(text.encode())
        printed = _run(TOKENIZE, "-m", gguf, "-f", prompt, "--ids", "--no-bos", "--no-escape")
    return json.loads(printed.splitlines()[-1])


def last_logits(gguf: Path, text: str) -> tuple[list[int], Tensor]:
    """The ids that llama.cpp ran for a short `text`, and its logits after the last."""
    with tempfile.TemporaryDirectory() as folder:
        (prompt := Path(folder, "prompt.txt")).write_bytes(text.encode())
        saving = ("--save-logits", "--logits-output-dir", folder)
        _run(DEBUG, "-m", gguf, "-f", prompt, "--no-escape", "-c", 512, "-t", torch.get_num_threads(), *_EXACT, *saving)
        ids = np.fromfile(Path(folder, f"llamacpp-{gguf.stem}-tokens.bin"), np.int32)
        logits = np.fromfile(Path(folder, f"llamacpp-{gguf.stem}.bin"), np.float32)
    return ids.tolist(), torch.from_numpy(logits)


def _run(program: str, *arguments: object) -> str:
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        last_lines = "\n".join(done.stderr.strip().splitlines()[-5:])
        raise NotTheSame(f"{program} failed on the file, with status {done.returncode}. Is it recent?\n{last_lines}")
    return done.stdout
