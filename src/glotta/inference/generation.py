"""Answers from a model, with the prompt encoded exactly as training encodes it."""

from functools import cached_property

from glotta.console import log
from glotta.errors import UserError
from glotta.inference.decoding import Decoder
from glotta.inference.language_model import LanguageModel
from glotta.inference.sampling import Sampling
from glotta.records import Message
from glotta.tokenizer import TemplateRefusal, Tools, find_stop_ids, leading_ids, with_room_for_calls


class Generator:
    """Turns prompts into ids, and ids into answers. The weights load on first use, so prompts are checked before."""

    def __init__(self, model: LanguageModel, *, raw: bool = False) -> None:
        self.model, self.is_raw = model, raw
        self.chat = None if raw else model.shimmed_chat

    @cached_property
    def decoder(self) -> Decoder:
        network = self.model.load()
        stops = find_stop_ids(self.model.tokenizer, self.chat, network.generation_config)
        return Decoder(network, self.model.context, stops, self.model.autocast)

    def follow(self, ids: list[int], sampling: Sampling) -> str:
        """The text that the model writes after `ids`."""
        self.require_room(ids)
        (result,) = self.decoder.continue_all([ids], sampling)
        if not result.has_stopped:
            log.info("%s", self.why_cut(len(result.ids), sampling))
        return self.decode(result.ids)

    def encode_chat(self, messages: list[Message], tools: Tools = None, start: str = "") -> list[int]:
        assert self.chat
        escape = self.model.encoder.escape
        try:
            prompt = self.chat.render(escape(with_room_for_calls(messages, self.chat)), escape(tools), prompt=True)
        except TemplateRefusal as refusal:
            raise UserError(f"The prompt cannot be used: {refusal}.") from None
        return self.model.encoder.encode_rendered(_checked(prompt + escape(start)), [])[0].tolist()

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
