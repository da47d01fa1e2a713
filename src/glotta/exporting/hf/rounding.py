"""Rounds a model's weights to half precision, and refuses a model that f16 has not the range for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from glotta.console import log
from glotta.errors import UserError
from glotta.exporting.comparison import logits_of
from glotta.exporting.streaming import Reader, Streamed
from glotta.internals import huggingface
from glotta.model import layers_of

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}

_NOTABLE_ERROR = 0.05  # as a share of the logits' range


@torch.no_grad()
def round_weights(streamed: Streamed, type: str, ids: list[int], name: str) -> tuple[dict[Tensor, torch.dtype], Tensor]:
    """Round the weights of the model `name` to `type`. They stay fp32 tensors, which that type holds exactly.

    Returns the type to save each weight in, and the rounded model's logits for `ids`.
    """
    delicate = huggingface.parts_kept_in_fp32(streamed.model)
    paths = {
        weight: path
        for path, weight in streamed.model.state_dict(keep_vars=True).items()
        if weight.is_floating_point() and not any(part in path for part in delicate)
    }
    for weight, path in paths.items():
        place = f"{name}: {path}"
        if reader := streamed.readers.get(weight):
            streamed.readers[weight] = partial(_read_rounded, reader, type, place)
        else:
            _round(weight, type, place)
    with _refusing_overflow(streamed.model, type, name):
        return dict.fromkeys(paths, DTYPES[type]), logits_of(streamed, ids)


def warn_of_costly_rounding(error: float, logits: Tensor, type: str) -> None:
    if (share := error / (logits.max() - logits.min()).item()) > _NOTABLE_ERROR:
        log.warning(
            "Rounding to %s moves a logit by %.0f%% of the logits' range. Compare the export with its source in "
            "`glotta eval`, or give --type fp32.",
            type,
            100 * share,
        )


def _read_rounded(reader: Reader, type: str, place: str) -> Tensor:
    return _round(reader(), type, place)


def _round(weight: Tensor, type: str, place: str) -> Tensor:
    """Round in place, a part at a time: the embedding may be a sixth of the model."""
    for part in weight.split(1024) if weight.ndim else [weight]:
        _require_in_range(part, type, place)
        part.copy_(part.to(DTYPES[type]))
    return weight


@contextmanager
def _refusing_overflow(model: nn.Module, type: str, name: str) -> Iterator[None]:
    """Watch what the layers compute. A server runs the model in the type of its weights, and would get NaN."""

    def check(path: str, _module: nn.Module, _inputs: object, output: Tensor | tuple) -> None:
        if isinstance(first := output[0] if isinstance(output, tuple) else output, Tensor):
            _require_in_range(first, type, f"{name}: the output of {path}")

    layers = set(layers_of(model))
    with ExitStack() as hooks:
        for path, module in model.named_modules():
            if module in layers or isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_hook(partial(check, path)))
        yield


def _require_in_range(values: Tensor, type: str, place: str) -> None:
    overflowing = values[values.to(DTYPES[type]).isinf() & values.isfinite()]  # a clipping bound may be infinite
    if len(overflowing):
        raise UserError(
            f"{place} reaches {overflowing.abs().max():.3g}, and {type} ends at {torch.finfo(DTYPES[type]).max:.5g}.",
            "Give --type bf16, which is as small and has the range of fp32." if type == "f16" else "Give --type fp32.",
        )
