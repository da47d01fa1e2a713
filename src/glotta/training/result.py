"""Writing model/ at the end of a run, without any process holding more of the model than it did in training."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from glotta.model import Model, ModelSpec, save_model, tensors_to_save
from glotta.parallel import Piece, write_pieces
from glotta.planning import Plan
from glotta.runs import Provenance, Quantized
from glotta.storage import atomic
from glotta.training.step import Stepper

Whole = Callable[[Tensor], Tensor]  # gives the full value of one of the model's tensors


def write_result(stepper: Stepper, plan: Plan, step: int, folder: Path) -> None:
    """Saves the model or adapter of `step`. Every process must call it, since sharded weights are gathered."""
    model, strategy, inputs = stepper.scorer.model, stepper.strategy, plan.inputs
    if not stepper.world.is_main:
        for _ in _gathered(tensors_to_save(model), strategy.whole) if strategy.shards_weights else ():
            pass
        return
    template = inputs.tokenizer.template_for(inputs.corpus.features)
    with atomic.new_folder(folder) as draft:
        with weights_to_save(model, strategy.whole, draft if strategy.shards_weights else None) as weights:
            save_model(model, weights, inputs.model, inputs.tokenizer, template, draft)
        provenance_of(inputs.model, plan.job.precision, step).write(draft)


@contextmanager
def weights_to_save(model: Model, whole: Whole, spill_in: Path | None) -> Iterator[dict[str, Tensor]]:
    """What `save_model` takes. With `spill_in`, the weights pass through files there, and come back as memory maps."""
    tensors = tensors_to_save(model)
    first_names = _first_names(tensors)
    with tempfile.TemporaryDirectory(dir=spill_in) as spill:
        weights: dict[str, Tensor] = {}
        if spill_in:
            for file in write_pieces(_gathered(tensors, whole), Path(spill)):
                weights |= load_file(file)
        else:
            weights = {piece.name: piece.tensor for piece in _gathered(tensors, whole)}
        yield {name: weights[first_names[id(tensor)]] for name, tensor in tensors.items()}


def provenance_of(spec: ModelSpec, precision: str, step: int) -> Provenance:
    quantized = Quantized(spec.quantize, precision) if spec.quantize else None
    return replace(spec.base.as_base() if spec.base else Provenance(), base_quantized=quantized, step=step)


def _gathered(tensors: dict[str, Tensor], whole: Whole) -> Iterator[Piece]:
    for name in _first_names(tensors).values():
        value = whole(tensors[name]).cpu()
        # All in one type, or the frozen weights' type may be chosen for the trained ones at loading.
        yield Piece(name, value.float() if value.is_floating_point() else value)


def _first_names(tensors: dict[str, Tensor]) -> dict[int, str]:
    """A name for each tensor, by its id. A tied weight has several."""
    return {id(tensor): name for name, tensor in reversed(tensors.items())}
