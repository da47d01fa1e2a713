"""Puts a model on continuous batching, if that gives the plain model's logits."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from psutil import virtual_memory
from torch import Tensor

from glotta.errors import first_line
from glotta.fastpath import PACKED, ComputePath, Scorer, mixers_of
from glotta.hardware import is_out_of_memory, memory_of
from glotta.inference.continuous.batch import ContinuousBatch
from glotta.inference.continuous.slots import Cache
from glotta.model import Model, is_same_at_every_position, unwrapped, without_outliers

_MOST_SLOTS = 128
_SHARE_FOR_THE_CACHE = 0.4  # of the memory that is free
_FIRST, _SECOND = [*range(40, 60)], [*range(40, 45), *range(60, 68)]  # the trial's sequences, which share a prefix


@dataclass
class ContinuousPath:
    """Switches one model between its own attention and that of a continuous batch."""

    network: Model
    autocast: torch.dtype | None
    _bytes_per_token: int = 0  # in the cache, as the trial finds

    def __post_init__(self) -> None:
        self._scorer = Scorer(self.network, self.network.device, self.autocast)
        self._own = self._scorer.path

    def batch(self, cache: Cache) -> ContinuousBatch:
        if not self._scorer.take(ComputePath("packed", PACKED, "plain", fused_norms=True)):
            raise NotImplementedError("the model has no attention hook")
        return ContinuousBatch(self.network, cache, self.autocast)

    def leave(self) -> None:
        self._scorer.take(self._own)

    def slots_for(self, length: int) -> int:
        """How many sequences of up to this length to run at once."""
        device = self.network.device
        free = memory_of(device) - sum(weight.nbytes for weight in self.network.parameters())
        free = min(free, torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else virtual_memory().available)
        return max(1, min(_MOST_SLOTS, int(_SHARE_FOR_THE_CACHE * free / (self._bytes_per_token * length))))

    def fault(self, agree: Callable[[Tensor, Tensor], bool]) -> str | None:
        """Why the model cannot run in a continuous batch, or None if it can."""
        if mixers_of(self.network):
            return "the model has recurrent layers"
        if not all(map(is_same_at_every_position, getattr(self.network, "peft_config", {}).values())):
            return "the adapter acts on a sequence as a whole"
        try:
            with without_outliers(self.network):
                expected = self._plain_logits()
                return None if all(map(agree, self._batched_logits(), expected)) else "the logits differ"
        except Exception as error:  # a model can object to an unfamiliar call in any way
            if is_out_of_memory(error):
                raise
            return first_line(error)

    def changes_rotation_within(self, length: int) -> bool:
        """LongRoPE turns all positions of a pass otherwise once any is beyond the length of pretraining."""
        config = unwrapped(self.network).config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        return rope.get("rope_type") == "longrope" and length > rope.get("original_max_position_embeddings", 0)

    @torch.no_grad()
    def _plain_logits(self) -> Tensor:
        self.leave()
        device = self.network.device
        with torch.autocast(device.type, self.autocast, self.autocast is not None):
            outputs = (self.network(input_ids=torch.tensor([ids], device=device)) for ids in (_FIRST, _SECOND))
            return torch.cat([output.logits[0, -1:] for output in outputs]).float()

    def _batched_logits(self) -> Tensor:
        batch = self.batch(Cache(2, len(_FIRST), len(_FIRST)))
        first = batch.enter(_FIRST[:-2])
        batch.forward()
        batch.feed(first, _FIRST[-2])
        second = batch.enter(_SECOND[:-1])
        batch.forward()
        batch.feed(first, _FIRST[-1])
        batch.feed(second, _SECOND[-1])
        self._bytes_per_token = batch.cache.bytes_per_token
        return batch.forward()[1]
