"""Answers from a model, with the prompt encoded exactly as training encodes it."""

import os
from dataclasses import dataclass

import torch

from glotta.console import log
from glotta.errors import UserError
from glotta.model.config import context_length, load_config, require_task
from glotta.model.loading import Model, Trust, load_adapter, load_model
from glotta.parallel.hardware import DTYPES, best_device, best_precision, use_every_core
from glotta.records import Message
from glotta.runs.models import locate_model
from glotta.tokenizer.chat import ChatFormat, TemplateRefusal
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.loading import load_tokenizer, quiet_transformers
from glotta.tokenizer.prepare import NEVER_CHATTED, leading_ids


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = 256
    temperature: float = 0.0  # 0 takes the likeliest token
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1 or self.temperature < 0 or not 0 < self.top_p <= 1:
            raise UserError("max_new_tokens must be at least 1, temperature at least 0, and top_p within (0, 1].")
        if self.top_p < 1 and not self.temperature:
            raise UserError("top_p has no effect at a temperature of 0.\nSet a temperature too.")


class Generator:
    def __init__(self, model: str | os.PathLike[str], trust: Trust) -> None:
        files = locate_model(model)
        config = load_config(files, trust_remote_code=trust.remote_code)
        require_task(config, "causal", files.name)
        self._context = context_length(config)
        self._tokenizer = load_tokenizer(files.tokenizer_name, trust_remote_code=trust.remote_code)
        self._encoder = Encoder(self._tokenizer)
        chats = bool(self._tokenizer.chat_template) and not self._tokenizer.init_kwargs.get(NEVER_CHATTED)
        self.chat = ChatFormat(self._tokenizer, self._tokenizer.get_chat_template()) if chats else None

        use_every_core()
        device = best_device()
        # On a CPU, fp32 gives the same answer on every machine.
        dtype = torch.float32 if device.type == "cpu" else DTYPES[best_precision(device)]
        base = load_model(files, "causal", vocabulary=self._encoder.size, dtype=dtype, device=device, trust=trust)
        self._model: Model = (load_adapter(base, files, trust) if files.base else base).eval()

    def answer(self, messages: list[Message], sampling: Sampling, start: str = "") -> str:
        """`start` is how the answer begins. The result is what follows it."""
        assert self.chat
        try:
            prompt = self.chat.render(self._encoder.escape(messages), prompt=True) + self._encoder.escape(start)
        except TemplateRefusal as refusal:
            raise UserError(f"The prompt cannot be used: {refusal}.") from None
        return self._continue(self._encoder.encode_rendered(prompt, [])[0].tolist(), sampling, self.chat.end_of_turn)

    def complete(self, text: str, sampling: Sampling) -> str:
        ids = leading_ids(self._tokenizer) + self._encoder.encode_text(text)
        if not ids:
            raise UserError("The prompt is empty.\nGive some text to continue.")
        return self._continue(ids, sampling, None)

    def _continue(self, ids: list[int], sampling: Sampling, end_of_turn: str | None) -> str:
        room = sampling.max_new_tokens if self._context is None else self._context - len(ids)
        if room < 1:
            raise UserError(f"The prompt has {len(ids):,} tokens and the model takes {self._context:,}.\nShorten it.")
        listed = self._model.generation_config.eos_token_id
        stops = {*(listed if isinstance(listed, list) else [listed]), self._tokenizer.eos_token_id}
        stops = (stops | {self._tokenizer.get_added_vocab().get(end_of_turn)}) - {None}
        options = (
            {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0} if sampling.temperature else {}
        )
        inputs = torch.tensor([ids], device=self._model.device)
        with quiet_transformers(), torch.random.fork_rng():
            torch.manual_seed(sampling.seed % 2**64)
            output = self._model.generate(
                input_ids=inputs,
                attention_mask=torch.ones_like(inputs),
                max_new_tokens=min(sampling.max_new_tokens, room),
                do_sample=bool(options),
                eos_token_id=sorted(stops) or None,
                pad_token_id=self._tokenizer.pad_token_id,
                **options,
            )
        new = output[0, len(ids) :].tolist()
        if new[-1] in stops:
            new.pop()
        else:
            log.info("Stopped at the limit of %d new tokens.", len(new))
        return self._tokenizer.decode(new, skip_special_tokens=True)
