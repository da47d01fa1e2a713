"""Dequantizes to fp32 a base that bitsandbytes has stored, or one that was quantized while an adapter trained on it."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.integrations.bitsandbytes import dequantize_bnb_weight
from transformers.pytorch_utils import Conv1D

from glotta.console import Progress
from glotta.exporting.streaming import Streamed
from glotta.model import all_layers_of, freeze_all_but_adapter, layers_of, quantizable, quantize

_CPU = torch.device("cpu")


def dequantized(model: PreTrainedModel, *, deferring: bool) -> Streamed:
    """`model` with plain linear layers for those of bitsandbytes. If `deferring`, each is widened when it is read."""
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    plain, in_layers = Streamed(model), {module for layer in all_layers_of(model) for module in layer.modules()}
    for path, packed in list(model.named_modules()):
        if isinstance(packed, Linear4bit | Linear8bitLt):
            linear = nn.Linear(packed.in_features, packed.out_features, device="meta")
            linear.weight, linear.bias = nn.Parameter(torch.empty(()).expand(linear.weight.shape)), packed.bias
            if deferring and packed in in_layers:
                plain.defer(linear.weight, partial(_widened, packed))
            else:
                linear.weight.data = _widened(packed)
            model.set_submodule(path, linear)
    model.hf_quantizer.remove_quantization_config(model)
    return plain


def _widened(packed: Any) -> Tensor:
    return dequantize_bnb_weight(packed.weight, getattr(packed, "state", None)).float().contiguous()


@torch.no_grad()
def round_as_trained(base: Streamed, kind: str, frozen_type: torch.dtype, scratch: Path | None) -> None:
    """Quantize and dequantize the base's linear layers, so that they have the rounding errors that training saw.

    An adapter learns around those errors, so merged into the exact base it is a different model.

    With `scratch`, the quantized weights wait there, since quantizing on a CPU is too slow to repeat at each reading.
    """
    freeze_all_but_adapter(base.model)
    linears = [linear for layer in layers_of(base.model) for linear in quantizable(layer).values()]
    with Progress("Quantizing", len(linears)) as progress:
        for done, linear in enumerate(linears, start=1):
            # Training narrows the weights first, which decides to which side some of them round.
            packed = _quantized(base.copy_of(linear).to(frozen_type), kind, frozen_type)
            if scratch:
                save_file(packed, file := scratch / f"quantized-{done}.safetensors")
                base.defer(linear.weight, partial(_read, file, kind, linear))
            else:
                linear.weight.copy_(_dequantized(packed, kind, linear))
            progress.update(done, f"{done} of {len(linears)} matrices")


def _quantized(linear: nn.Module, kind: str, frozen_type: torch.dtype) -> dict[str, Tensor]:
    quantize(holder := nn.Sequential(linear), kind, frozen_type, _CPU)
    weight: Any = holder[0].weight
    del holder[0].weight  # an NF4 weight refers to its module, so both would stay until Python collects cycles
    return {"codes": weight.data} | (weight.quant_state.as_dict(packed=True) if kind == "nf4" else {"SCB": weight.SCB})


def _read(file: Path, kind: str, linear: nn.Module) -> Tensor:
    return _dequantized(load_file(file), kind, linear)


def _dequantized(packed: dict[str, Tensor], kind: str, linear: nn.Module) -> Tensor:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    codes = packed.pop("codes")
    if kind == "nf4":
        values = dequantize_4bit(codes, QuantState.from_dict(packed, _CPU))
    else:
        values = codes * packed["SCB"][:, None] / 127
    return (values.T if isinstance(linear, Conv1D) else values).float().contiguous()
