"""What the calibration's language does to a K-quant: `python -m benchmarks.calibration MODEL FILE...`.

The model is quantized without an importance matrix and with one from each file, and scored on held-out text of each.
"""

import argparse
import json
import tempfile
from pathlib import Path

import glotta
from glotta.exporting.gguf.calibration import choose_calibration
from glotta.exporting.gguf.quantizing import K_QUANTS, bits_per_byte, quantize
from glotta.model import StoredModel, Trust
from glotta.records import source_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--type", choices=K_QUANTS, default="q4_k_m")
    arguments = parser.parse_args()

    model = StoredModel(arguments.model, Trust())
    texts = {Path(file).name: choose_calibration(model, [source_at(file)], model.context) for file in arguments.files}

    def report(gguf: Path, **labels: str) -> None:
        scores = {name: round(bits_per_byte(gguf, text.held_out, model.encoder), 4) for name, text in texts.items()}
        print(json.dumps(labels | {"megabytes": round(gguf.stat().st_size / 1e6)} | scores), flush=True)

    with tempfile.TemporaryDirectory(dir=".") as folder:
        f16 = glotta.export(arguments.model, format="gguf", output=Path(folder, "out")).gguf
        report(f16, type="f16")
        for name, calibration in ({"none": None} | texts).items():
            quantize(f16, quantized := f16.with_name("quantized.gguf"), arguments.type, calibration)
            report(quantized, type=arguments.type, calibration=name)


if __name__ == "__main__":
    main()
