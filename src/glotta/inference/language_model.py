"""A MODEL argument, opened for use. All that can be checked is known before any weights load."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch

from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.hardware import DTYPES, best_precision, choose_device, describe, use_every_core, use_expandable_segments
from glotta.inference.memory import Weights, explaining_lack_of_memory
from glotta.kernels import without_cudnn_attention
from glotta.model import (
    Model,
    Trust,
    context_length,
    load_adapter,
    load_config,
    load_model,
    load_quantized,
    require_task,
)
from glotta.runs import locate_model
from glotta.tokenizer import NEVER_CHATTED, ChatFormat, Encoder, load_tokenizer, shimmed, shims_needed_by


class LanguageModel:
    def __init__(
        self, model: str | os.PathLike[str], trust: Trust, *, device: str = "auto", quantize: str | None = None
    ) -> None:
        if quantize not in (None, "nf4", "int8", "none"):
            raise UserError(f'--quantize is "{quantize}".', "Give nf4, int8 or none.")
        self.device = choose_device(device)
        self.name, self.trust, self.files = os.fspath(model), trust, locate_model(model)
        self.config = load_config(self.files, trust_remote_code=trust.remote_code)
        require_task(self.config, "causal", self.files.name)
        self.context = context_length(self.config)
        self.tokenizer = load_tokenizer(self.files.tokenizer_name, trust_remote_code=trust.remote_code)
        self.encoder = Encoder(self.tokenizer)
        # On a CPU, fp32 gives the same answer on every machine.
        self.dtype = torch.float32 if self.device.type == "cpu" else DTYPES[best_precision(self.device)]
        identity = self.files.run.identity() if self.files.run else None
        self._recipe = identity.recipe if identity else None
        weights = Weights(self.files, self.config, trust, self.device, self.dtype)
        self.quantization = weights.choose_quantization(quantize, self._recipe.model.quantize if self._recipe else None)
        if self.quantization:
            require_extra("quant", f"Running {self.name} in {self.quantization}")

    @property
    def autocast(self) -> torch.dtype | None:
        """The type to compute in, where some weights are wider: as in training, an adapter's and a norm's are fp32."""
        return None if self.dtype == torch.float32 else self.dtype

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

    @contextmanager
    def in_use(self, batch_size: int = 1) -> Iterator[None]:
        """Spans the loading and all passes."""
        with (
            explaining_lack_of_memory(self.device, self.quantization, batch_size=batch_size),
            without_cudnn_attention(),
        ):
            yield

    def load(self, vocabulary: int | None = None) -> Model:
        """The weights. They are the caller's to keep or let go, so that several models need the memory of one."""
        use_every_core()
        use_expandable_segments(self.device)
        model = self._read(vocabulary or self.encoder.size).eval()
        if self.dtype == torch.float16:
            self._require_finite(model)
        return model

    def _read(self, vocabulary: int) -> Model:
        files, trust, dtype, device = self.files, self.trust, self.dtype, self.device
        if self.quantization:
            rounded = DTYPES[self._recipe.train.precision] if self._recipe and self._recipe.model.quantize else dtype
            return load_quantized(
                files,
                self.quantization,
                vocabulary=vocabulary,
                rounded_to=rounded,
                dtype=dtype,
                device=device,
                trust=trust,
            )
        base = load_model(files, "causal", vocabulary=vocabulary, dtype=dtype, device=device, trust=trust)
        return load_adapter(base, files, trust) if files.base else base

    def _require_finite(self, model: Model) -> None:
        """Some models that were trained in bf16 overflow fp16, and would give NaN for a loss and nothing for a text."""
        ids = torch.tensor([[self.start_id or 0, *self.encoder.encode_text("One, two.")]], device=self.device)
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype):
            if not model(input_ids=ids).logits.isfinite().all():
                raise UserError(
                    f"{self.name} overflows fp16, and the {describe(self.device)} has no bf16.",
                    "Use --device cpu, or a GPU with bf16.",
                )
