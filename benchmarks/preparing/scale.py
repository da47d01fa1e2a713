"""The time and memory of `glotta prepare` on generated documents: `python -m benchmarks.preparing.scale 100 1000`.

Each document is a new walk over the pairs of words in the shared Portuguese novels. A fifth of the text is meant to
go: exact copies, near copies, English and junk, in equal numbers.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.preparing import faults, texts

_WORDS = (100, 900)  # of a document


class Walks:
    def __init__(self, code: str, lots: random.Random) -> None:
        self._words, self._lots = " ".join(texts.shared_paragraphs(code)).split(), lots
        self._after = defaultdict(list)
        for word, following in zip(self._words, [*self._words[1:], self._words[0]], strict=True):
            self._after[word].append(following)

    def document(self) -> str:
        word, parts, draw = self._lots.choice(self._words), [], self._lots.random
        for _ in range(self._lots.randint(*_WORDS)):
            choices = self._after[word]
            word = choices[int(draw() * len(choices))]
            parts.append(word + ("\n" if word.endswith(".") and draw() < 0.3 else " "))
        return "".join(parts).strip()


def generated(lots: random.Random) -> Iterator[str]:
    own, english, recent = Walks("pt", lots), Walks("en", lots), deque(maxlen=1000)
    while True:
        for _ in range(14):
            recent.append(own.document())
            yield recent[-1]
        copied = [recent.popleft() if len(recent) == recent.maxlen else recent[-number] for number in (1, 2)]
        yield from (copied[0], faults.near_copy(copied[1], lots), english.document(), faults.junk(copied[0], lots))


def peak_while(process: subprocess.Popen) -> int:
    """The most resident bytes of the process and its children together."""
    peak, parent = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))))
        time.sleep(0.2)
    return peak


def measure(megabytes: int, folder: Path, workers: int) -> dict:
    documents = generated(random.Random(0))
    with (file := folder / "input.jsonl").open("wb") as stream:
        while stream.tell() < megabytes * 10**6:
            stream.write(json.dumps({"text": next(documents)}, ensure_ascii=False).encode() + b"\n")
    options = ["--language", "pt", "--output", folder / "corpus", "--workers", str(workers)]
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "glotta", "prepare", file, *options], stdout=sys.stderr)
    peak, seconds = peak_while(process), time.monotonic() - start
    summary = json.loads((folder / "corpus" / "summary.json").read_text("utf-8"))
    surviving = summary["kept"]["characters"] / summary["read"]["characters"]
    return {"MB": megabytes, "seconds": round(seconds), "peak MB": peak // 10**6, "surviving": round(surviving, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(megabytes, Path(folder), arguments.workers)), flush=True)


if __name__ == "__main__":
    main()
