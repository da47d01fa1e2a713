"""The types that llama-quantize makes from an F16 file, and what they cost in bits per byte."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glotta.console import counted, listed, log
from glotta.exporting.gguf import llama_cpp
from glotta.exporting.gguf.calibration import Calibration, Sample
from glotta.tokenizer import Encoder

K_QUANTS = ("q6_k", "q5_k_m", "q4_k_m")

_NOTABLE_COST = 0.05  # as a share of the bits per byte


@dataclass(frozen=True)
class Quantization:
    """What a quantized file was calibrated on, and its bits per byte on other text from the same sources."""

    calibration: list[str]  # the sources' labels
    calibration_tokens: int
    bits_per_byte_before: float  # in F16
    bits_per_byte_after: float

    def describe(self, type: str) -> str:
        """For the model card."""
        sources = listed(f"`{Path(name).name}`" for name in self.calibration)
        return (
            f"It is quantized to {type.upper()}, calibrated on {counted(self.calibration_tokens, 'token')} of "
            f"{sources}. On other such text, that takes its bits per byte from {self.bits_per_byte_before:.4f} to "
            f"{self.bits_per_byte_after:.4f}."
        )


def require_programs(type: str, *, calibrates: bool) -> None:
    measuring = [llama_cpp.IMATRIX, llama_cpp.TOKENIZE] if calibrates else []
    llama_cpp.require([llama_cpp.QUANTIZE, *measuring], f"--type {type}")


def quantize(f16: Path, file: Path, type: str, calibration: Calibration | None) -> None:
    """Write `f16` as `file`, in `type`. The importance matrix is left beside `f16`."""
    matrix = None
    if calibration:
        sample, matrix = calibration.sample, f16.with_name("importance.gguf")
        log.info("Calibrating on %s of %s.", counted(sample.tokens, "token"), listed(calibration.sources))
        llama_cpp.write_importance(f16, sample.text, sample.window, matrix)
    log.info("Quantizing to %s.", type.upper())
    if wider := llama_cpp.quantize(f16, file, type, matrix):
        log.info("Kept %s in a wider type: %s needs rows that divide by 256.", counted(wider, "tensor"), type.upper())


def measure(f16: Path, file: Path, type: str, calibration: Calibration, encoder: Encoder) -> Quantization:
    log.info("Measuring both files on %s that did not calibrate.", counted(calibration.held_out.tokens, "token"))
    before, after = (bits_per_byte(each, calibration.held_out, encoder) for each in (f16, file))
    cost = after / before - 1 if before else 0
    log.info("Bits per byte: %.4f in F16, and %.4f in %s (%+.1f%%).", before, after, type.upper(), 100 * cost)
    if cost > _NOTABLE_COST:
        log.warning("Quantizing to %s costs this model much. A wider --type, such as q8_0, keeps more.", type.upper())
    return Quantization(calibration.sources, calibration.sample.tokens, before, after)


def bits_per_byte(gguf: Path, sample: Sample, encoder: Encoder) -> float:
    nats, ids = llama_cpp.summed_loss(gguf, sample.text, sample.window)
    return nats / math.log(2) / max(1, encoder.count_bytes(np.array(ids)))
