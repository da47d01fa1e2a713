"""A MODEL argument, opened for use. All that can be checked is known before any weights load."""

import os
from functools import cached_property

import torch

from glotta.model.config import context_length, load_config, require_task
from glotta.model.loading import Model, Trust, load_adapter, load_model
from glotta.parallel.hardware import DTYPES, best_precision, choose_device, use_every_core
from glotta.runs.models import locate_model
from glotta.tokenizer.chat import ChatFormat
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.loading import load_tokenizer
from glotta.tokenizer.marks import NEVER_CHATTED
from glotta.tokenizer.prepare import shims_needed_by
from glotta.tokenizer.shims import shimmed


class LanguageModel:
    def __init__(self, model: str | os.PathLike[str], trust: Trust) -> None:
        self.name, self.trust, self.files = os.fspath(model), trust, locate_model(model)
        self.config = load_config(self.files, trust_remote_code=trust.remote_code)
        require_task(self.config, "causal", self.files.name)
        self.context = context_length(self.config)
        self.tokenizer = load_tokenizer(self.files.tokenizer_name, trust_remote_code=trust.remote_code)
        self.encoder = Encoder(self.tokenizer)
        self.device = choose_device()
        # On a CPU, fp32 gives the same answer on every machine.
        self.dtype = torch.float32 if self.device.type == "cpu" else DTYPES[best_precision(self.device)]

    @property
    def is_chat_tuned(self) -> bool:
        return bool(self.tokenizer.chat_template) and not self.tokenizer.init_kwargs.get(NEVER_CHATTED)

    @cached_property
    def start_id(self) -> int | None:
        """What stands before a text that nothing precedes: BOS, or else EOS."""
        return self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    def chat_format(self) -> ChatFormat | None:
        """With the shims that training would add, so that no system turn or tool is dropped in silence."""
        if not self.is_chat_tuned:
            return None
        template = self.tokenizer.get_chat_template()
        return ChatFormat(self.tokenizer, shimmed(template, shims_needed_by(self.tokenizer, template)))

    def load(self, vocabulary: int | None = None) -> Model:
        """The weights. They are the caller's to keep or let go, so that several models need the memory of one."""
        use_every_core()
        size = vocabulary or self.encoder.size
        base = load_model(self.files, "causal", vocabulary=size, dtype=self.dtype, device=self.device, trust=self.trust)
        return (load_adapter(base, self.files, self.trust) if self.files.base else base).eval()
