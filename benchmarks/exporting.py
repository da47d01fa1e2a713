"""Peak memory and time of one export: `python -m benchmarks.exporting MODEL [--format gguf]`. Linux only."""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path


def megabytes(field: str) -> int:
    """VmHWM is the peak resident size, mapped files included. ru_maxrss is the same, but starts at the parent's."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kibibytes) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--format", choices=["hf", "gguf"], default="hf")
    arguments = parser.parse_args()

    import glotta.exporting.hf.export  # with torch, transformers and peft

    libraries, started = megabytes("VmRSS"), time.monotonic()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        glotta.export(arguments.model, format=arguments.format, output=Path(folder, "out"))
    seconds = round(time.monotonic() - started)
    print(json.dumps({"libraries_mb": libraries, "peak_mb": megabytes("VmHWM"), "seconds": seconds}))


if __name__ == "__main__":
    main()
