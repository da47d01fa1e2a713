"""Running llama.cpp's own programs on a GGUF: for its token ids, its logits and its loss, and to quantize it."""

import json
import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from glotta.errors import GlottaError, UserError

TOKENIZE = "llama-tokenize"
DEBUG = "llama-debug"
IMATRIX = "llama-imatrix"
QUANTIZE = "llama-quantize"
INSTALL = "conda install -c conda-forge llama.cpp"
PROBE_CONTEXT = 512

# On the CPU and with an exact cache, so that any error is the file's.
_EXACT = ("-ngl", "0", "-ctk", "f32", "-ctv", "f32", "-fa", "off")
_ATTEMPTS = 10
_FEWEST_WINDOWS = 2  # that llama-imatrix takes


def require(programs: list[str], needed_by: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        problem = f"{needed_by} needs llama.cpp's {missing[0]}, which is not on the PATH."
        raise UserError(problem, f"Install it: {INSTALL}. Or give --type q8_0, which needs no other program.")


def token_ids(gguf: Path, text: str, *, with_bos: bool = False) -> list[int]:
    """The ids that llama.cpp gives `text`. `with_bos` includes the BOS, if the file asks for one."""
    with _as_file(text) as prompt:
        printed = _run(TOKENIZE, "-m", gguf, "-f", prompt, "--ids", "--no-escape", *(() if with_bos else ["--no-bos"]))
    return json.loads(printed.stdout.splitlines()[-1])


def last_logits(gguf: Path, text: str, context: int = PROBE_CONTEXT) -> tuple[list[int], Tensor]:
    """The ids that llama.cpp ran for a short `text`, and its logits after the last."""
    with _as_file(text) as prompt:
        saving = ("--save-logits", "--logits-output-dir", prompt.parent)
        reading = ("-f", prompt, "--no-escape", "-c", context)
        _run(DEBUG, "-m", gguf, *reading, "-t", torch.get_num_threads(), *_EXACT, *saving)
        ids = np.fromfile(prompt.with_name(f"llamacpp-{gguf.stem}-tokens.bin"), np.int32)
        logits = np.fromfile(prompt.with_name(f"llamacpp-{gguf.stem}.bin"), np.float32)
    return ids.tolist(), torch.from_numpy(logits)


def write_importance(gguf: Path, text: str, window: int, matrix: Path) -> None:
    """Write the importance matrix: the mean square, over `text`, of each input of each weight matrix."""
    _run_in_windows(gguf, text, window, matrix, "--no-ppl")


def summed_loss(gguf: Path, text: str, window: int) -> tuple[float, list[int]]:
    """The loss on `text` in nats, and the ids that it is taken on: those after the middle of each whole window.

    llama-perplexity computes the same figure, but would read a chat's special tokens as text.
    """
    ids = token_ids(gguf, text, with_bos=True)
    starts = range(0, len(ids) - window + 1, window)
    scored = [id_ for start in starts for id_ in ids[start + window // 2 + 1 : start + window]]
    for _ in range(_ATTEMPTS):  # a thread writes its log, and a quick run may end before that has caught up
        with tempfile.TemporaryDirectory(dir=gguf.parent) as folder:
            printed = _run_in_windows(gguf, text, window, Path(folder, "unused.gguf"))
        if perplexity := re.search(r"Final estimate: PPL = (\d+\.\d+) ", output := printed.stdout + printed.stderr):
            return math.log(float(perplexity[1])) * len(scored), scored
        if re.search(r"\]-?(nan|inf)", output):
            break
    raise _failure(f"{IMATRIX} gave no finite perplexity for {gguf.name}.", printed)


def longest_window(tokens: int) -> int:
    """The longest window in which llama.cpp can run a text of this many tokens."""
    return int(0.9 * tokens) // _FEWEST_WINDOWS  # with a margin, since it may count a few tokens fewer


def quantize(gguf: Path, output: Path, type: str, matrix: Path | None) -> int:
    """Write `gguf` in another type. Returns how many tensors have rows that the type's blocks do not divide."""
    printed = _run(QUANTIZE, *(["--imatrix", matrix.name] if matrix else []), gguf, output, type.upper(), beside=matrix)
    fallbacks = re.search(r"(\d+) of \d+ tensor\(s\) required fallback", printed.stdout + printed.stderr)
    return int(fallbacks[1]) if fallbacks else 0


def _run_in_windows(gguf: Path, text: str, window: int, matrix: Path, *more: str) -> subprocess.CompletedProcess[str]:
    with _as_file(text, matrix.parent) as prompt:
        reading = ("-f", prompt.name, "--no-escape", "--parse-special", "-c", window, "-b", window)
        return _run(IMATRIX, "-m", gguf, *reading, "-t", torch.get_num_threads(), "-o", matrix, *more, beside=prompt)


@contextmanager
def _as_file(text: str, folder: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=folder) as inner:
        (file := Path(inner, "text.txt")).write_bytes(text.encode())
        yield file


def _run(program: str, *arguments: object, beside: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a program, in the folder of the file `beside` if one is given.

    llama.cpp copies the paths of its inputs into the GGUF, so those are passed by their bare names.
    """
    done = subprocess.run(
        [Path(shutil.which(program) or program).absolute(), *map(str, arguments)],
        cwd=beside and beside.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise _failure(f"{program} failed on the file, with status {done.returncode}.", done)
    return done


def _failure(problem: str, done: subprocess.CompletedProcess[str]) -> GlottaError:
    lines = done.stderr.strip().splitlines()
    causes = [line for line in lines if re.search(r"error|failed|assert", line, re.IGNORECASE)][:5] or lines[-5:]
    remedy = "Nothing was written. If llama.cpp is recent and the disk has room, please report this."
    return GlottaError("\n".join([problem, *causes]), remedy)
