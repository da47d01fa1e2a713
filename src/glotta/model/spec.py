"""The model that a job trains, described without weights."""

from dataclasses import dataclass
from typing import Literal

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from glotta.model.blueprint import Blueprint
from glotta.model.config import Task, new_model
from glotta.model.stored import StoredModel, Trust
from glotta.recipe import Lora
from glotta.tokenizer import Respelling


@dataclass(frozen=True)
class VocabularyChange:
    """How a job's tokenizer differs from the one that its base has learned."""

    new_ids: frozenset[int] = frozenset()  # tokens that the base is known not to have learned
    respelling: Respelling | None = None  # of the base's tokenizer, if the job has another

    @property
    def changed_ids(self) -> frozenset[int]:
        """The ids whose rows an adapter must store, since the base's rows for them differ or are missing."""
        return self.new_ids.union(self.respelling.pieces if self.respelling else ())

    @property
    def replaces(self) -> bool:
        """Whether the vocabulary is another one, and not the base's with more tokens."""
        return bool(self.respelling and self.respelling.replaces)


@dataclass(frozen=True)
class ModelSpec:
    """Everything that `build_model` needs to know about the model. Planning creates it."""

    source: StoredModel | Blueprint
    config: PreTrainedConfig  # fitted to the job's tokenizer and length
    task: Task
    trust: Trust
    seed: int
    vocabulary: VocabularyChange
    lora: Lora | None
    rows_apart: Literal["alone", "at their own rate"] | None  # how the rows of new tokens train, without LoRA
    freeze: list[str]
    quantize: str | None
    frozen_type: torch.dtype
    keeps_dropout: bool  # the model's own, as its config sets it
    resumed_shapes: dict[str, torch.Size] | None = None  # of the trained weights in the checkpoint that is continued

    @property
    def base(self) -> StoredModel | None:
        return self.source if isinstance(self.source, StoredModel) else None

    @property
    def adapter(self) -> StoredModel | None:
        """The base, if that is an adapter."""
        return self.base if self.base and self.base.is_adapter else None

    @property
    def balances_experts(self) -> bool:
        """Whether the router's loss is added though the config does not ask: by default, for experts from scratch."""
        switch = "output_router_logits"
        return isinstance(self.source, Blueprint) and hasattr(self.config, switch) and switch not in self.source.fields

    def new_model(self) -> PreTrainedModel:
        return new_model(self.config, self.task, trust_remote_code=self.trust.remote_code)
