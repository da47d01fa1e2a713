"""From a recipe's `model` and `lora` sections to the spec of the model, fitted to the job's tokenizer."""

import copy
from pathlib import Path

import torch
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from glotta.console import log
from glotta.errors import UserError
from glotta.hardware import DTYPES
from glotta.model import (
    Blueprint,
    Model,
    ModelSpec,
    StoredModel,
    Task,
    Trust,
    VocabularyChange,
    context_length,
    continued_lora,
    dequantizing_obstacle,
    is_stored_quantized,
    new_model,
    require_task,
    unwrapped,
)
from glotta.planning.defaults import Choices
from glotta.recipe import Lora, Recipe, Train
from glotta.runs import locate_folder, locate_model
from glotta.tokenizer import RunTokenizer, marked_new, respell
from glotta.vocabulary import adopt_special_ids

_DEFAULT_MAX_LENGTH = 1024


class ModelSource:
    """The base or the blueprint that a recipe names, before the tokenizer is known."""

    def __init__(self, recipe: Recipe, task: Task) -> None:
        section = recipe.model
        self._recipe, self._task = recipe, task
        self.trust = Trust(section.trust_remote_code, section.allow_pickle, section.allow_changed_base)
        if section.revision and not section.base:
            raise UserError("model.revision is for a model.base on the hub, and there is none.", "Remove the key.")
        # The base's own id as model.tokenizer means the base's revision too.
        given = locate_folder(section.tokenizer)[0] if section.tokenizer and section.tokenizer != section.base else None
        self.base = StoredModel(locate_model(section.base, section.revision), self.trust) if section.base else None
        if self.base:
            self.base.dequantize_on_loading()
        self._source = self.base or Blueprint.of(section)
        self.config = self._source.config
        require_task(self.config, task, self.base.files.name if self.base else "model.architecture")
        self.tokenizer_name = given or (self.base.files.tokenizer_name if self.base else _beside(section.config))

    def default_max_length(self) -> int:
        return min(_DEFAULT_MAX_LENGTH, self._usable_positions(self.config) or _DEFAULT_MAX_LENGTH)

    def spec(self, tokenizer: RunTokenizer, choices: Choices, *, keeps_dropout: bool) -> ModelSpec:
        """Checks a base against the tokenizer and the length, or makes a model from scratch fit them."""
        section, max_length = self._recipe.model, choices["data.max_length"]
        if isinstance(self._source, Blueprint):
            config, vocabulary = self._fitted(self._source, tokenizer, max_length), VocabularyChange()
        else:
            config, vocabulary = self._with_vocabulary(self._source, tokenizer)
        self._require_positions(config, max_length)
        if is_stored_quantized(config) and not self._recipe.lora:
            raise UserError(f"{section.base} is stored quantized, and such weights cannot train.", "Add lora.")
        if obstacle := dequantizing_obstacle(config):
            log.warning("The result will serve as an adapter, but cannot be exported: %s.", obstacle)
        if self._recipe.trains_rows_apart and not vocabulary.new_ids:
            key = "model.train_only=new_tokens" if section.train_only else "train.new_token_learning_rate"
            raise UserError(
                f"{key} has nothing to train: no token is new to {section.base}.",
                "Give model.base a folder from `glotta tokenizer extend`, or set model.tokenizer.",
            )
        if self.base and (commit := self.base.files.commit or self.base.files.full_model.commit):
            choices["model.revision"] = commit
        dtype = DTYPES[choices["train.precision"]]
        return ModelSpec(
            source=self._source,
            config=config,
            task=self._task,
            trust=self.trust,
            seed=self._recipe.seed,
            vocabulary=vocabulary,
            lora=self._lora(choices),
            rows_apart="alone"
            if section.train_only
            else "at their own rate"
            if self._recipe.trains_rows_apart
            else None,
            freeze=section.freeze,
            quantize=section.quantize,
            # Under train_only the frozen weights are the whole result, so they must not be rounded.
            frozen_type=torch.float32 if section.train_only and config.dtype != dtype else dtype,
            keeps_dropout=keeps_dropout,
        )

    def _lora(self, choices: Choices) -> Lora | None:
        lora, adapter = self._recipe.lora, self.base.files if self.base and self.base.is_adapter else None
        if lora is None:
            if adapter:
                remedy = "Add `lora` to train it on instead."
                log.info("%s is merged into its base, and all weights train. %s", adapter.name, remedy)
            return None
        if adapter is None:
            return lora.model_copy(update={"alpha": choices.choose("lora.alpha", 2.0 * lora.rank)})
        lora = continued_lora(adapter, lora)
        for key, value in lora:
            choices[f"lora.{key}"] = value
        return lora

    def _fitted(self, blueprint: Blueprint, tokenizer: RunTokenizer, max_length: int) -> PreTrainedConfig:
        config = blueprint.fitted(tokenizer.tokenizer, tokenizer.encoder.size, max_length)
        if reserved := self._reserved_positions(config):
            config = blueprint.fitted(tokenizer.tokenizer, tokenizer.encoder.size, max_length + reserved)
        return config

    def _with_vocabulary(self, base: StoredModel, tokenizer: RunTokenizer) -> tuple[PreTrainedConfig, VocabularyChange]:
        grown = range(base.config.get_text_config().vocab_size, tokenizer.encoder.size)
        if (own := self._displaced_tokenizer(base)) is None:
            return base.config, VocabularyChange(tokenizer.unfamiliar_ids.union(grown, marked_new(tokenizer.tokenizer)))
        respelling, config = respell(own, tokenizer.tokenizer), copy.deepcopy(base.config)
        new_ids = tokenizer.unfamiliar_ids | respelling.new_ids
        if respelling.replaces:
            config.get_text_config().vocab_size = respelling.size
            adopt_special_ids(config.get_text_config(), tokenizer.tokenizer)
        else:
            new_ids = new_ids.union(grown, marked_new(own))
        return config, VocabularyChange(new_ids, respelling)

    def _displaced_tokenizer(self, base: StoredModel) -> PreTrainedTokenizerBase | None:
        """The base's own tokenizer, if the recipe names another."""
        if self.tokenizer_name == base.files.tokenizer_name:
            return None
        try:
            return base.tokenizer
        except UserError:
            name = base.files.name
            log.info("%s has no tokenizer, so its embeddings are taken to be for model.tokenizer's ids.", name)
            return None

    def _require_positions(self, config: PreTrainedConfig, max_length: int) -> None:
        if (limit := self._usable_positions(config)) and max_length > limit:
            if getattr(config.get_text_config(), "rope_parameters", None) is None:
                raise UserError(f"data.max_length is {max_length}, and the model has {limit} positions.", "Lower it.")
            log.warning("data.max_length is %d, beyond the %d positions that the model is made for.", max_length, limit)

    def _usable_positions(self, config: PreTrainedConfig) -> int | None:
        limit = context_length(config)
        return limit and limit - self._reserved_positions(config)

    def _reserved_positions(self, config: PreTrainedConfig) -> int:
        """How many positions no token can have. Encoders of RoBERTa's kind count from after the padding index."""
        if self._task != "masked":
            return 0
        with torch.device("meta"):
            model = new_model(config, self._task, trust_remote_code=self.trust.remote_code)
        tables = [module for name, module in model.named_modules() if name.endswith("position_embeddings")]
        return next((table.padding_idx + 1 for table in tables if getattr(table, "padding_idx", None) is not None), 0)


def require_trainable(skeleton: Model, spec: ModelSpec, train: Train, tokenizer: RunTokenizer) -> None:
    """Refuses settings that this model has no use for, or under which it could not learn to stop."""
    if train.activation_checkpointing is True and not unwrapped(skeleton).supports_gradient_checkpointing:
        raise UserError(f"{spec.config.model_type} has no activation checkpointing.", "Remove the key.")
    embedding_trains, head_trains = (
        any(weight.requires_grad for weight in module.parameters())
        for module in (skeleton.get_input_embeddings(), skeleton.get_output_embeddings())
    )
    if spec.freeze and not head_trains and tokenizer.stop_ids[0] in spec.vocabulary.new_ids:
        token = tokenizer.tokenizer.convert_ids_to_tokens(tokenizer.stop_ids[0])
        raise UserError(
            f"model.freeze covers the output head, and the base has never written {token}, so it could not learn to "
            "stop.",
            "Leave the head, and an embedding that is tied to it, out of model.freeze.",
        )
    if train.embedding_learning_rate and not (embedding_trains or head_trains):
        raise UserError("train.embedding_learning_rate has no use: no embedding trains.", "Remove the key.")


def _beside(config: object) -> str:
    """The folder of a model.config file, if it also holds a tokenizer."""
    if isinstance(config, str):
        folder = Path(config) if Path(config).is_dir() else Path(config).parent
        if any((folder / name).exists() for name in ("tokenizer.json", "tokenizer.model")):
            return str(folder)
    raise UserError(
        "A model from scratch needs model.tokenizer.",
        "Make one with `glotta tokenizer train FILES --vocab-size N --output DIR`, or name any model's.",
    )
