"""A causal model for inference, with its device, dtype and quantization."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch

from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.hardware import DTYPES, best_precision, choose_device, describe, use_every_core, use_expandable_segments
from glotta.inference.memory import choose_quantization, explaining_lack_of_memory
from glotta.kernels import without_cudnn_attention
from glotta.model import (
    Model,
    StoredModel,
    Trust,
    drop_encoders,
    freeze_all_but_adapter,
    load_adapter,
    load_model,
    load_quantized,
    require_task,
)
from glotta.tokenizer import ChatFormat, shimmed, shims_needed_by, start_id_of


class LanguageModel(StoredModel):
    """A MODEL argument of `eval`, `generate` or `chat`. All that can be checked is checked before any weights load."""

    def __init__(
        self, model: str | os.PathLike[str], trust: Trust, *, device: str = "auto", quantize: str | None = None
    ) -> None:
        if quantize not in (None, "nf4", "int8", "none"):
            raise UserError(f'--quantize is "{quantize}".', "Give nf4, int8 or none.")
        self.name, self.device = os.fspath(model), choose_device(device)
        super().__init__(model, trust)
        require_task(self.config, "causal", self.files.name)
        self.start_id = start_id_of(self.tokenizer)
        # On a CPU, fp32 gives the same answer on every machine.
        self.dtype = torch.float32 if self.device.type == "cpu" else DTYPES[best_precision(self.device)]
        self.quantization = choose_quantization(self, quantize, self.device, self.dtype)
        if self.quantization:
            require_extra("quant", f"Running {self.name} in {self.quantization}")

    @property
    def autocast(self) -> torch.dtype | None:
        """The autocast dtype, or None in fp32. As in training, the weights of adapters and norms stay fp32."""
        return None if self.dtype == torch.float32 else self.dtype

    @property
    def checkpoint_step(self) -> int | None:
        """The step of its weights, if they are from before the end of their run."""
        recorded = self.files.provenance
        return recorded.step if recorded and recorded.planned_steps else None

    def require_start_id(self) -> int:
        if self.start_id is None:
            raise UserError(f"{self.name} has no BOS or EOS token to start a text from.", "Name one in its tokenizer.")
        return self.start_id

    @cached_property
    def shimmed_chat(self) -> ChatFormat | None:
        """The chat template with the shims that training would add, so that no system turn or tool is silently lost."""
        if self.chat is None:
            return None
        template = self.chat.template
        return ChatFormat(self.tokenizer, shimmed(template, shims_needed_by(self.tokenizer, template)))

    @contextmanager
    def in_use(self, batch_size: int = 1, beams: int = 1) -> Iterator[None]:
        """Wrap loading and all passes: explains out-of-memory errors, and keeps cuDNN's attention off."""
        with (
            explaining_lack_of_memory(self.device, self.quantization, batch_size=batch_size, beams=beams),
            without_cudnn_attention(),
        ):
            yield

    def load(self, vocabulary: int | None = None) -> Model:
        """Loads the weights. Only the caller keeps them, so several models in turn need the memory of one."""
        use_every_core()
        use_expandable_segments(self.device)
        size, dtype, device = vocabulary or self.encoder.size, self.dtype, self.device
        if self.quantization:
            model = load_quantized(self, self.quantization, vocabulary=size, dtype=dtype, device=device)
        else:
            model = load_model(self, vocabulary=size, dtype=dtype, device=device)
            model = load_adapter(model, self) if self.is_adapter else model
            freeze_all_but_adapter(model)
            drop_encoders(model)
        model.eval()
        if dtype == torch.float16:
            self._require_finite(model)
        return model

    def _require_finite(self, model: Model) -> None:
        """Refuses a model that overflows fp16, as some that were trained in bf16 do. It would give NaN or no text."""
        ids = torch.tensor([[self.start_id or 0, *self.encoder.encode_text("One, two.")]], device=self.device)
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype):
            if not model(input_ids=ids).logits.isfinite().all():
                raise UserError(
                    f"{self.name} overflows fp16, and the {describe(self.device)} has no bf16.",
                    "Use --device cpu, or a GPU with bf16.",
                )
