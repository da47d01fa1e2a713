"""Writing model/ at the end of a run, without any process holding more of the model than it did in training."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from glotta.model import save_model, tensors_to_save
from glotta.parallel import Piece, write_pieces
from glotta.planning import Plan
from glotta.runs import Provenance, Quantized
from glotta.storage import atomic
from glotta.training.step import Stepper


def write_result(stepper: Stepper, plan: Plan, step: int, folder: Path) -> None:
    """Saves the model or adapter of `step`. Every process must call it, since sharded weights are gathered."""
    model, strategy, inputs = stepper.scorer.model, stepper.strategy, plan.inputs
    tensors = tensors_to_save(model)
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}  # a tied weight has several

    def gathered() -> Iterator[Piece]:
        for name in first_names.values():
            whole = strategy.whole(tensors[name])
            # All in one type, or the frozen weights' type may be chosen for the trained ones at loading.
            yield Piece(name, whole.cpu().float() if whole.is_floating_point() else whole.cpu())

    if not stepper.world.is_main:
        for _ in gathered() if strategy.shards_weights else ():
            pass
        return
    with atomic.new_folder(folder) as draft, tempfile.TemporaryDirectory(dir=draft) as spill:
        weights: dict[str, Tensor] = {}
        if strategy.shards_weights:  # they pass through files, and come back as memory maps
            for file in write_pieces(gathered(), Path(spill)):
                weights |= load_file(file)
        else:
            weights = {piece.name: piece.tensor for piece in gathered()}
        named = {name: weights[first_names[id(tensor)]] for name, tensor in tensors.items()}
        template = inputs.tokenizer.template_for(inputs.corpus.features)
        save_model(model, named, inputs.model, inputs.tokenizer, template, draft)
        _provenance(plan, step).write(draft)


def _provenance(plan: Plan, step: int) -> Provenance:
    spec = plan.inputs.model
    quantized = Quantized(spec.quantize, plan.job.precision) if spec.quantize else None
    return replace(spec.base.as_base() if spec.base else Provenance(), base_quantized=quantized, step=step)
