"""Checks that a model fits the device for inference, and chooses its quantization."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from glotta.console import log
from glotta.errors import GlottaError, UserError
from glotta.hardware import describe, is_out_of_memory, memory_of
from glotta.model import (
    BYTES_PER_WEIGHT,
    StoredModel,
    is_stored_quantized,
    layers_of,
    new_model,
    quantizable,
    stored_type,
)

_SHARE_FOR_WEIGHTS = 0.75  # the rest is for the attention cache, the logits and the driver


def choose_quantization(model: StoredModel, asked: str | None, device: torch.device, dtype: torch.dtype) -> str | None:
    """The quantization to run the model in, or None.

    Unless one is `asked` for, it is that of the model's training run, and only if the model would not fit without.
    Raises if the weights cannot fit.
    """
    name, kind = model.files.name, None if asked == "none" else asked
    if is_stored_quantized(model.config):
        if asked:
            log.info("%s is stored quantized, and stays as it is whatever --quantize says.", name)
        _require_room(name, device, sum(file.stat().st_size for file in model.weight_files()), None)
        return None
    sizes, memory, trained = _sizes(model, dtype), memory_of(device), model.files.trained_quantized
    if asked is None and trained and sizes[None] > _SHARE_FOR_WEIGHTS * memory:
        kind = trained.kind
        log.info(
            "%s takes %s unquantized, of %s on the %s, so it runs in %s, as it was trained.",
            *(name, _gib(sizes[None]), _gib(memory), describe(device), kind),
        )
    # A CPU computes straight from files of its own type, however large they are.
    if kind or device.type != "cpu" or stored_type(model) != dtype:
        _require_room(name, device, sizes[kind], sizes["nf4"])
    return kind


def _sizes(stored: StoredModel, dtype: torch.dtype) -> dict[str | None, float]:
    """The bytes that the weights take, for each quantization."""
    with torch.device("meta"):
        model = new_model(stored.config, "causal", trust_remote_code=stored.trust.remote_code).requires_grad_(False)
    linear = sum(module.weight.numel() for layer in layers_of(model) for module in quantizable(layer).values())
    others = (model.num_parameters() - linear) * dtype.itemsize
    widths = [(None, dtype.itemsize), *BYTES_PER_WEIGHT.items()]
    return {kind: others + linear * width for kind, width in widths}


def _require_room(name: str, device: torch.device, size: float, in_nf4: float | None) -> None:
    memory = memory_of(device)
    limit = memory if device.type == "cuda" else memory_of(torch.device("cpu")) + psutil.swap_memory().total
    if size <= limit:
        return
    remedy = "Use --device cpu, or a larger GPU" if device.type == "cuda" else "Use a machine with more memory"
    if in_nf4 and in_nf4 <= limit:
        remedy += f". With --quantize nf4, eval, generate and chat need {_gib(in_nf4)} for them"
    raise UserError(
        f"{name}: its weights take {_gib(size)}, and the {describe(device)} has {_gib(memory)}.", f"{remedy}."
    )


@contextmanager
def explaining_lack_of_memory(
    device: torch.device, quantization: str | None, *, batch_size: int = 1, beams: int = 1
) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        ways = {
            "a lower --batch-size": batch_size > 1,
            "fewer --beams": beams > 1,
            "--quantize nf4": quantization != "nf4",
            "shorter texts": True,
            "--device cpu": device.type != "cpu",
        }
        remedy = ", or ".join(way for way, applies in ways.items() if applies)
        raise GlottaError(f"The {describe(device)} ran out of memory.", f"Try {remedy}.") from None


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
