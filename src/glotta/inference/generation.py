"""Answers from a model, with the prompt encoded exactly as training encodes it."""

import os
from functools import cached_property

from glotta.console import log
from glotta.errors import UserError
from glotta.inference.decoding import Decoder
from glotta.inference.language_model import LanguageModel
from glotta.inference.sampling import Sampling
from glotta.model import Trust
from glotta.records import Message
from glotta.tokenizer import ChatFormat, TemplateRefusal, Tools, leading_ids


class Generator:
    """Loads the weights when it first needs them, so that prompts can be checked before that."""

    def __init__(self, model: str | os.PathLike[str] | LanguageModel, trust: Trust, *, raw: bool = False) -> None:
        """With `raw`, any chat template is passed over."""
        self.model = model if isinstance(model, LanguageModel) else LanguageModel(model, trust)
        self.is_raw = raw

    @cached_property
    def chat(self) -> ChatFormat | None:
        return None if self.is_raw else self.model.chat_format()

    @cached_property
    def decoder(self) -> Decoder:
        tokenizer = self.model.tokenizer
        end_of_turn = tokenizer.get_added_vocab().get(self.chat.end_of_turn) if self.chat else None
        return Decoder(
            self.model.load(), self.model.context, [tokenizer.eos_token_id, end_of_turn], self.model.autocast
        )

    def answer(self, messages: list[Message], sampling: Sampling, start: str = "") -> str:
        """`start` is how the answer begins. The result is what follows it."""
        return self.follow(self.encode_chat(messages, start=start), sampling)

    def complete(self, text: str, sampling: Sampling) -> str:
        return self.follow(self.encode_text(text), sampling)

    def follow(self, ids: list[int], sampling: Sampling) -> str:
        self.require_room(ids)
        (result,) = self.decoder.continue_all([ids], sampling)
        if not result.has_stopped:
            log.info("%s", self.why_cut(len(result.ids), sampling))
        return self.decode(result.ids)

    def encode_chat(self, messages: list[Message], tools: Tools = None, start: str = "") -> list[int]:
        assert self.chat
        escape = self.model.encoder.escape
        try:
            prompt = self.chat.render(escape(messages), escape(tools), prompt=True) + escape(start)
        except TemplateRefusal as refusal:
            raise UserError(f"The prompt cannot be used: {refusal}.") from None
        return self.model.encoder.encode_rendered(_checked(prompt), [])[0].tolist()

    def encode_text(self, text: str) -> list[int]:
        return leading_ids(self.model.tokenizer) + self.model.encoder.encode_text(_checked(text))

    def decode(self, ids: list[int]) -> str:
        return self.model.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def require_room(self, ids: list[int]) -> None:
        if not ids:
            raise UserError("The prompt is empty.", "Give some text to continue.")
        if (context := self.model.context) and len(ids) >= context:
            raise UserError(f"The prompt has {len(ids):,} tokens and the model takes {context:,}.", "Shorten it.")

    def why_cut(self, length: int, sampling: Sampling) -> str:
        if length < sampling.max_new_tokens:
            return f"Stopped after {length} new tokens, at the end of the model's context."
        return f"Stopped at the limit of {length} new tokens."


def _checked(prompt: str) -> str:
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UserError("The prompt is not UTF-8 text.", "Set the terminal's encoding to UTF-8.") from None
    return prompt
