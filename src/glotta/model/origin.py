"""Where a run's model comes from, a base or a blueprint, as far as that is known without loading weights."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.config import Task, build_model, context_length, load_config, require_task
from glotta.model.loading import Trust
from glotta.model.scratch import Blueprint
from glotta.recipe import Recipe
from glotta.runs import ModelFiles, locate_folder, locate_model
from glotta.storage import fingerprint
from glotta.tokenizer import Respelling, RunTokenizer, load_tokenizer, marked_new, respell
from glotta.vocabulary import adopt_special_ids


@dataclass(frozen=True)
class Origin:
    source: ModelFiles | Blueprint
    config: PreTrainedConfig
    task: Task
    tokenizer_name: str
    trust: Trust
    new_ids: frozenset[int] = frozenset()  # tokens of the run that a base is known not to have learned
    respelling: Respelling | None = None  # of the base's tokenizer, if the run has another

    @classmethod
    def of(cls, recipe: Recipe) -> "Origin":
        model, trust = recipe.model, Trust.of(recipe.model)
        task: Task = "masked" if recipe.train.objective == "masked" else "causal"
        tokenizer = locate_folder(model.tokenizer)[0] if model.tokenizer else None
        if model.base:
            files = locate_model(model.base)
            config = load_config(files, trust_remote_code=trust.remote_code)
            require_task(config, task, files.name)
            return cls(files, config, task, tokenizer or files.tokenizer_name, trust)
        blueprint = Blueprint.of(model)
        require_task(config := blueprint.config(), task, "model.architecture")
        return cls(blueprint, config, task, tokenizer or _tokenizer_beside(model.config), trust)

    @property
    def adapter(self) -> ModelFiles | None:
        return self.source if isinstance(self.source, ModelFiles) and self.source.base else None

    @property
    def changed_ids(self) -> frozenset[int]:
        """The rows that an adapter has to hold, since the base has other ones in their place, or none."""
        return self.new_ids.union(self.respelling.pieces if self.respelling else ())

    @property
    def replaces_vocabulary(self) -> bool:
        return bool(self.respelling and self.respelling.replaces)

    @property
    def context(self) -> int | None:
        """The most tokens that the model was made for."""
        limit = context_length(self.config)
        return limit and limit - self._reserved_positions()

    def build(self) -> PreTrainedModel:
        """A model of this shape with new weights, on the default device."""
        try:
            return build_model(self.config, self.task, trust_remote_code=self.trust.remote_code)
        except Exception as error:  # a constructor meets a bad field in any way
            raise UserError(
                f"No {self.config.model_type} can be built from this config: {type(error).__name__}: "
                f"{first_line(error)}",
                "Check the fields of the config.",
            ) from None

    def fitted(self, tokenizer: RunTokenizer, max_length: int) -> "Origin":
        """Checked against the run's tokenizer and length. A model from scratch is made to fit them."""
        if isinstance(self.source, Blueprint):
            fitted = replace(self, config=self.source.fitted(tokenizer.tokenizer, tokenizer.encoder.size, max_length))
            positions = max_length + fitted._reserved_positions()
            fitted = replace(self, config=self.source.fitted(tokenizer.tokenizer, tokenizer.encoder.size, positions))
        else:
            fitted = self._with_vocabulary(tokenizer, self.source)
        if (limit := fitted.context) and max_length > limit:
            if getattr(self.config.get_text_config(), "rope_parameters", None) is None:
                raise UserError(f"data.max_length is {max_length}, and the model has {limit} positions.", "Lower it.")
            log.warning("data.max_length is %d, beyond the %d positions that the model is made for.", max_length, limit)
        return fitted

    def frozen_type(self, recipe: Recipe, computed_in: torch.dtype) -> torch.dtype:
        """Under train_only the frozen weights are the whole result, so they must not be rounded."""
        is_rounded = recipe.model.train_only and self.config.dtype != computed_in
        return torch.float32 if is_rounded else computed_in

    def fingerprints(self) -> dict[str, str]:
        """Fetches a base's weights."""
        if isinstance(self.source, Blueprint):
            return {"model.config": fingerprint(self.source.architecture, self.source.fields)}
        return {"model.base": self.source.fingerprint(allow_pickle=self.trust.pickle)}

    def _reserved_positions(self) -> int:
        """Encoders of RoBERTa's kind number their positions from after the padding index."""
        if self.task != "masked":
            return 0
        with torch.device("meta"):
            tables = [module for name, module in self.build().named_modules() if name.endswith("position_embeddings")]
        return next((table.padding_idx + 1 for table in tables if getattr(table, "padding_idx", None) is not None), 0)

    def _with_vocabulary(self, tokenizer: RunTokenizer, base: ModelFiles) -> "Origin":
        grown = range(self.config.get_text_config().vocab_size, tokenizer.encoder.size)
        if (own := self._displaced_tokenizer(base)) is None:
            return replace(self, new_ids=tokenizer.unfamiliar_ids.union(grown, marked_new(tokenizer.tokenizer)))
        respelling, config = respell(own, tokenizer.tokenizer), copy.deepcopy(self.config)
        new_ids = tokenizer.unfamiliar_ids | respelling.new_ids
        if respelling.replaces:
            config.get_text_config().vocab_size = respelling.size
            adopt_special_ids(config.get_text_config(), tokenizer.tokenizer)
        else:
            new_ids = new_ids.union(grown, marked_new(own))
        return replace(self, config=config, new_ids=new_ids, respelling=respelling)

    def _displaced_tokenizer(self, base: ModelFiles) -> PreTrainedTokenizerBase | None:
        if self.tokenizer_name == base.tokenizer_name:
            return None
        try:
            return load_tokenizer(base.tokenizer_name, trust_remote_code=self.trust.remote_code)
        except UserError:
            log.info("%s has no tokenizer, so its embeddings are taken to be for model.tokenizer's ids.", base.name)
            return None


def _tokenizer_beside(config: object) -> str:
    if isinstance(config, str):
        folder = Path(config) if Path(config).is_dir() else Path(config).parent
        if (folder / "tokenizer.json").exists():
            return str(folder)
    raise UserError(
        "A model from scratch needs model.tokenizer.",
        "Make one with `glotta tokenizer train FILES --vocab-size N --output DIR`, or name any model's.",
    )
