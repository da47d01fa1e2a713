"""A stored model's loss on token sequences, by training's fast paths."""

import sys
from collections.abc import Iterator, Sequence

import torch

from glotta.console import Progress
from glotta.data import Segment, Unit, divide
from glotta.fastpath import Scorer, Wishes, choose_path, kernels_for, probe_ids
from glotta.hardware import fastest_backend
from glotta.inference.language_model import LanguageModel
from glotta.model import require_same_at_every_position
from glotta.tokenizer import Encoder

_MICRO_BATCH_TOKENS = {"cpu": 1024, "other": 8192}  # a CPU is fastest while the activations stay in its caches
_UNITS_AT_ONCE = 1024


@torch.no_grad()
def summed_losses(model: LanguageModel, encoder: Encoder, units: Sequence[Unit]) -> list[list[float]]:
    """The loss of each segment of each unit, in nats. The segments of a unit share the prefix that they have."""
    scorer = open_scorer(model, encoder, units)
    found, done, total = dict[int, float](), 0, sum(len(segment) for unit in units for segment in unit)
    with Progress(f"Scoring {model.name}", total) as progress:
        for segments in micro_batches_of(scorer, units):
            losses = scorer(segments, summed=False).cpu().double().split([each.targets for each in segments])
            found |= {id(segment): part.sum().item() for segment, part in zip(segments, losses, strict=True)}
            done += sum(map(len, segments))
            progress.update(done, f"{done:,}/{total:,} tokens")
    return [[found[id(segment)] for segment in unit] for unit in units]


def micro_batches_of(scorer: Scorer, units: Sequence[Unit]) -> Iterator[list[Segment]]:
    path, budget = scorer.path, _MICRO_BATCH_TOKENS["cpu" if scorer.device.type == "cpu" else "other"]
    for start in range(0, len(units), _UNITS_AT_ONCE):
        nearby = units[start : start + _UNITS_AT_ONCE]
        for micro_batch in divide(nearby, budget, 1, padded=path.layout != "packed", shared=path.shares_prefixes)[0]:
            yield [segment for unit in micro_batch for segment in unit]


def open_scorer(model: LanguageModel, encoder: Encoder, units: Sequence[Unit]) -> Scorer:
    """Loads the model, and puts it on the fastest path that suits `units`. Gradients must be disabled."""
    if model.is_adapter:
        require_same_at_every_position(model.files, "score")
    network, segments = model.load(encoder.size), [segment for unit in units for segment in unit]
    has_prompts = any(segment.targets < len(segment) for segment in segments)
    wishes = Wishes(
        matmul=fastest_backend(model.device, model.dtype, model.config.get_text_config().hidden_size),
        kernels=kernels_for(model.device, model.dtype, max(map(len, segments))),
        fused_lora=model.quantization == "int8",  # as in training, where it leaves the inputs unrounded
        fused_norms=True,
        mixers_apart=True,
        shared_prefixes=has_prompts or len(segments) > len(units),
        trimmed_last_layer=has_prompts,
    )
    scorer = Scorer(network, model.device, model.autocast).eval()
    choose_path(scorer, probe_ids(encoder), model.context or sys.maxsize, wishes)
    return scorer
