"""A model on disk or on the hub, opened without its weights. Training, inference and export all start from one."""

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import PreTrainedTokenizerBase

from glotta.console import say_once
from glotta.errors import UserError
from glotta.model.config import Task, context_length, dequantizing, load_config, new_model, quantization_method, task_of
from glotta.model.wrappers import backbone_path, opens_as_text_model, text_config_of
from glotta.runs import ModelFiles, Provenance, locate_model, require_unchanged_base
from glotta.storage import refusing_damage
from glotta.tokenizer import NEVER_CHATTED, ChatFormat, Encoder, load_tokenizer


@dataclass(frozen=True)
class Trust:
    """What a model's files are allowed to execute, and whether an adapter may meet another base than its own."""

    remote_code: bool = False
    pickle: bool = False
    changed_base: bool = False


class StoredModel:
    """A full model, or an adapter with its base. `loading.py` reads its weights."""

    def __init__(self, model: str | os.PathLike[str] | ModelFiles, trust: Trust) -> None:
        self.files = model if isinstance(model, ModelFiles) else locate_model(model)
        self.trust = trust
        self.config = load_config(self.files, trust_remote_code=trust.remote_code)
        if self.is_adapter and opens_as_text_model(self.config):
            self.config = self.as_trained(self._adapter_keys()).config
        if self.is_adapter:  # as its base was while it trained
            self.dequantize_on_loading()
        self.context = context_length(self.config)
        self._is_checked = False
        self._provenance: Provenance | None = None
        if not self.files.full_model.commit:  # a hub model's weights are not fetched until they are needed
            self.check_base()

    @property
    def is_adapter(self) -> bool:
        return self.files.base is not None

    @cached_property
    def task(self) -> Task:
        if (task := task_of(self.config)) is None:
            problem = f"{self.files.name}: {self.config.model_type} is no causal or masked language model."
            raise UserError(problem, "Give one.")
        return task

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return load_tokenizer(self.files.tokenizer_name, trust_remote_code=self.trust.remote_code)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer)

    @cached_property
    def chat(self) -> ChatFormat | None:
        """Its chat template, if it has one and has been trained on it."""
        tokenizer = self.tokenizer
        is_learned = self.task == "causal" and tokenizer.chat_template and not tokenizer.init_kwargs.get(NEVER_CHATTED)
        return ChatFormat(tokenizer, tokenizer.get_chat_template()) if is_learned else None

    def prompt(self, text: str) -> str:
        """`text` as a user's turn in the chat template, or as it is for a model without one."""
        return self.chat.render([{"role": "user", "content": text}], prompt=True) if self.chat else text

    def dequantize_on_loading(self) -> None:
        """Has quantized weights widened as they load, if their format allows. Such formats have no backward pass."""
        if (config := dequantizing(self.config)) is not self.config:
            method, self.config = quantization_method(config), config
            say_once(f"{self.files.full_model.name} is stored in {method}, and is dequantized as it loads.")

    def check_base(self) -> None:
        """Refuses an adapter whose base has changed since it was trained. The base is downloaded if need be."""
        if self.is_adapter and not self._is_checked:
            require_unchanged_base(self.files, allow_pickle=self.trust.pickle, allow_changed=self.trust.changed_base)
            self._is_checked = True

    def weight_files(self) -> list[Path]:
        """The weight files, the base's first. They are downloaded if need be."""
        self.check_base()
        return self.files.weights(allow_pickle=self.trust.pickle)

    def fingerprint(self) -> str:
        """A hash of the configuration and the weights."""
        self.check_base()
        return self.files.fingerprint(allow_pickle=self.trust.pickle)

    def as_base(self) -> Provenance:
        """What a model that is trained from this one records of it: the full model's files as first seen here."""
        if self._provenance is None:
            base = self.files.full_model
            fingerprint = base.fingerprint(allow_pickle=self.trust.pickle)
            self._provenance = Provenance(fingerprint, base.name if base.commit else None, base.commit)
        return self._provenance

    def without_adapter(self) -> "StoredModel":
        if self.files.base is None:
            return self
        base = StoredModel(self.files.base, self.trust)
        base.config = self.config
        return base

    def as_trained(self, names: Iterable[str]) -> "StoredModel":
        """The model in the class whose weights have these names.

        Some wrappers can be opened as their language model alone, and an adapter or a checkpoint may be made for that.
        """
        if not opens_as_text_model(self.config):
            return self
        with torch.device("meta"):
            inside = backbone_path(new_model(self.config, "causal", trust_remote_code=self.trust.remote_code))
        if any(f"{inside}." in name for name in names):
            return self
        alone = copy.copy(self)
        alone.config = text_config_of(self.config)
        return alone

    def _adapter_keys(self) -> list[str]:
        file = replace(self.files, base=None).weights(allow_pickle=self.trust.pickle)[0]
        with refusing_damage(file, "Fetch it again."):
            if file.suffix != ".safetensors":
                return list(torch.load(file, "meta", weights_only=True))
            with safe_open(file, "pt") as tensors:
                return list(tensors.keys())
