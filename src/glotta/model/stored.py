"""A model on disk or on the hub, opened without its weights. Training, inference and export all start from one."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from glotta.errors import UserError
from glotta.model.config import Task, context_length, load_config, task_of
from glotta.runs import ModelFiles, Provenance, locate_model, require_unchanged_base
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
        return StoredModel(self.files.base, self.trust) if self.files.base else self
