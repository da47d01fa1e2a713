"""Whether a model fits the device that is to run it, and in which form."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch
from transformers import PreTrainedConfig

from glotta.console import log
from glotta.errors import GlottaError, UserError
from glotta.hardware import describe, is_out_of_memory, memory_of
from glotta.model import BYTES_PER_WEIGHT, Trust, build_model, is_stored_quantized, layers_of, quantizable, stored_type
from glotta.runs import ModelFiles

_SHARE_FOR_WEIGHTS = 0.75  # the rest is for the attention cache, the logits and the driver


@dataclass(frozen=True)
class Weights:
    """A model's weights, as they would lie on a device."""

    files: ModelFiles
    config: PreTrainedConfig
    trust: Trust
    device: torch.device
    dtype: torch.dtype

    def choose_quantization(self, asked: str | None, trained_on: str | None) -> str | None:
        """What was `asked` for. Or else none, unless the model fits only as its run had it. Refuses what cannot fit."""
        name, kind = self.files.name, None if asked == "none" else asked
        if is_stored_quantized(self.config):
            if asked:
                log.info("%s is stored quantized, and stays as it is whatever --quantize says.", name)
            stored = sum(file.stat().st_size for file in self.files.weights(allow_pickle=self.trust.pickle))
            self._require_room(stored, None)
            return None
        sizes, memory = self._sizes(), memory_of(self.device)
        if asked is None and trained_on and sizes[None] > _SHARE_FOR_WEIGHTS * memory:
            kind = trained_on
            log.info(
                "%s takes %s unquantized, of %s on the %s, so it runs in %s, as it was trained.",
                *(name, _gib(sizes[None]), _gib(memory), describe(self.device), kind),
            )
        if kind or not self._stay_on_disk():
            self._require_room(sizes[kind], sizes["nf4"])
        return kind

    def _sizes(self) -> dict[str | None, float]:
        """In bytes, for each quantization."""
        with torch.device("meta"):
            model = build_model(self.config, "causal", trust_remote_code=self.trust.remote_code).requires_grad_(False)
        linear = sum(module.weight.numel() for layer in layers_of(model) for module in quantizable(layer).values())
        others = (model.num_parameters() - linear) * self.dtype.itemsize
        widths = [(None, self.dtype.itemsize), *BYTES_PER_WEIGHT.items()]
        return {kind: others + linear * width for kind, width in widths}

    def _stay_on_disk(self) -> bool:
        """A CPU computes straight from files of its own type, however large they are."""
        return self.device.type == "cpu" and stored_type(self.files, self.trust) == self.dtype

    def _require_room(self, size: float, in_nf4: float | None) -> None:
        memory = memory_of(self.device)
        limit = memory if self.device.type == "cuda" else memory_of(torch.device("cpu")) + psutil.swap_memory().total
        if size <= limit:
            return
        remedy = "Use --device cpu, or a larger GPU" if self.device.type == "cuda" else "Use a machine with more memory"
        if in_nf4 and in_nf4 <= limit:
            remedy += f". With --quantize nf4, eval, generate and chat need {_gib(in_nf4)} for them"
        raise UserError(
            f"{self.files.name}: its weights take {_gib(size)}, and the {describe(self.device)} has {_gib(memory)}.",
            f"{remedy}.",
        )


@contextmanager
def explaining_lack_of_memory(device: torch.device, quantization: str | None, *, batch_size: int = 1) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        ways = {
            "a lower --batch-size": batch_size > 1,
            "--quantize nf4": quantization != "nf4",
            "shorter texts": True,
            "--device cpu": device.type != "cpu",
        }
        remedy = ", or ".join(way for way, applies in ways.items() if applies)
        raise GlottaError(f"The {describe(device)} ran out of memory.", f"Try {remedy}.") from None


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
