"""The tokenizer of one run: with its template, and with every special token that the run needs."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateSyntaxError

from glotta.console import log
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Data
from glotta.records import Message
from glotta.tokenizer.chat.format import ChatFormat, TemplateRefusal
from glotta.tokenizer.chat.jinja import variables_of, with_arguments, with_stopped_clock, with_system_prompt
from glotta.tokenizer.chat.shims import PLAIN_FEATURES, Shim, Tools, find_shims, shimmed
from glotta.tokenizer.chat.stops import find_stop_ids
from glotta.tokenizer.chat.templates import read_template
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.loading import as_reloaded
from glotta.tokenizer.marks import NEVER_CHATTED

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


_CONTROL_TOKEN = re.compile(r"<[|｜][^\s|｜<>]+[|｜]>|</?s>|<(?:start|end)_of_turn>")


@dataclass(frozen=True)
class RunTokenizer:
    """A tokenizer with the chat template and the special tokens that one run trains with."""

    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    chat: ChatFormat | None  # with every shim, and a stopped clock. None if the data has no use for it
    shims: list[Shim]
    system_prompt: str | None
    template_args: dict[str, Any]
    unfamiliar_ids: frozenset[int]  # special tokens that the base is known never to have used in this role

    @property
    def document_frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after each document."""
        return leading_ids(self.tokenizer), [self.tokenizer.eos_token_id]

    @property
    def stop_ids(self) -> list[int]:
        return find_stop_ids(self.tokenizer, self.chat)

    @property
    def markup_ids(self) -> set[int]:
        return _markup_ids(self.chat, self.encoder) if self.chat else set()

    def shims_for(self, features: Collection[str]) -> list[Shim]:
        """The template shims that data with these features needs."""
        return [s for s in self.shims if s.feature in features or (s.feature == "system" and self.system_prompt)]

    def template_for(self, features: Collection[str]) -> str | None:
        """The template to save. It renders data with these features as training did, with no more edits than that."""
        if not self.tokenizer.chat_template:
            return None
        template = shimmed(self.tokenizer.get_chat_template(), self.shims_for(features))
        return with_arguments(with_system_prompt(template, self.system_prompt), self.template_args)


def prepare_tokenizer(
    tokenizer: PreTrainedTokenizerBase,
    config: PreTrainedConfig,
    data: Data,
    *,
    has_chats: bool,
    from_scratch: bool,
    now: datetime,
    trust_remote_code: bool,
) -> RunTokenizer:
    """Gives `tokenizer` the run's template and any special tokens that it lacks. `now` is the template's clock."""
    known = set(tokenizer.get_vocab().values())
    document_ids = {tokenizer.bos_token_id, tokenizer.eos_token_id}
    own = tokenizer.get_chat_template() if tokenizer.chat_template else None
    template = _choose_template(tokenizer, own, data, has_chats=has_chats)
    _repair_special_tokens(tokenizer, config, template or "")
    arguments = _checked_arguments(data.template_args or {}, template or "")
    uses_template = has_chats or data.special_tokens == "control"  # documents may then be its output
    is_tried = template and (uses_template or template != own)
    shims = shims_needed_by(tokenizer, with_arguments(template or "", arguments)) if is_tried else []
    if template and template != own:
        tokenizer.chat_template = template
        _add_control_tokens(tokenizer, shimmed(template, shims))
    is_unlearned = template != own or tokenizer.init_kwargs.get(NEVER_CHATTED)

    tokenizer = as_reloaded(tokenizer, config, trust_remote_code=trust_remote_code)
    if template and (from_scratch or template != own):
        tokenizer.init_kwargs[NEVER_CHATTED] = True
    encoder, chat = Encoder(tokenizer, specials_as_text=data.special_tokens == "text"), None
    if encoder.escape(data.system_prompt) != data.system_prompt:
        raise UserError("data.system_prompt spells a special token.", "Remove it: the template adds those by itself.")
    unfamiliar = set(encoder.added) - known
    if template and uses_template:
        sources = (shimmed(template, each) for each in (shims, [s for s in shims if s.feature in PLAIN_FEATURES]))
        complete = (with_arguments(with_system_prompt(source, data.system_prompt), arguments) for source in sources)
        chat = ChatFormat(tokenizer, *(with_stopped_clock(source, now) for source in complete))
        markup = _markup_ids(chat, encoder)
        unfamiliar |= markup - document_ids if is_unlearned else set()
    return RunTokenizer(tokenizer, encoder, chat, shims, data.system_prompt, arguments, frozenset(unfamiliar))


def leading_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """What the tokenizer puts before any text: BOS, or nothing."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    mask = encoding["special_tokens_mask"]
    return encoding["input_ids"][: mask.index(0) if 0 in mask else 0]


def start_id_of(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The token that stands before a text which nothing precedes: BOS, or else EOS."""
    return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id


def _choose_template(tokenizer: PreTrainedTokenizerBase, own: str | None, data: Data, *, has_chats: bool) -> str | None:
    choice = data.template
    if choice is None and own is None and has_chats:
        log.info("The tokenizer has no chat template, so ChatML is used. Set data.template for another.")
        choice = "chatml"
    bos = tokenizer.bos_token if leading_ids(tokenizer) else None
    template = read_template(choice, data.preamble, bos) if choice else own
    if choice and not (template or "").strip():
        raise UserError(f"data.template: {choice} is empty.", "Write a Jinja chat template into it.")
    return template


def _checked_arguments(arguments: dict[str, Any], template: str) -> dict[str, Any]:
    """Refuses an argument that the template would ignore, or that glotta itself passes."""
    with suppress(TemplateSyntaxError):  # rendering reports it, with its line
        names = variables_of(template) - {"messages", "tools", "add_generation_prompt"} if arguments else set()
        if unknown := [name for name in arguments if name not in names]:
            problem = f"data.template_args: the chat template takes no {unknown[0]}.{did_you_mean(unknown[0], names)}"
            raise UserError(problem, "Remove it.")
    return arguments


def _repair_special_tokens(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, template: str) -> None:
    if tokenizer.eos_token is None:
        token = tokenizer.sep_token or _named_by_config(tokenizer, config, "eos_token_id") or "<|endoftext|>"
        tokenizer.add_special_tokens({"eos_token": token})
        log.info("The tokenizer has no EOS token. It is now %s.", token)
    if tokenizer.bos_token is None and "bos_token" in template:
        token = _named_by_config(tokenizer, config, "bos_token_id") or "<s>"
        tokenizer.add_special_tokens({"bos_token": token})
        log.info("The template needs a BOS token, and the tokenizer has none. It is now %s.", token)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        log.info("The tokenizer has no pad token. It is now the EOS token, which keeps its labels.")


def _named_by_config(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, key: str) -> str | None:
    """The added token that `config` names under `key`. Any other id may be a default from another vocabulary."""
    value = getattr(config, key, None)
    token = tokenizer.added_tokens_decoder.get(value[0] if isinstance(value, list) and value else value)
    return token.content if token else None


def shims_needed_by(tokenizer: PreTrainedTokenizerBase, template: str) -> list[Shim]:
    """The shims that `template` needs, found by rendering trial conversations with it."""

    def render(candidate: str, messages: list[Message], tools: Tools) -> str:
        try:
            return ChatFormat(tokenizer, candidate).render(messages, tools, prompt=messages[-1]["role"] != "assistant")
        except TemplateRefusal:
            return ""

    return find_shims(template, render)


def _add_control_tokens(tokenizer: PreTrainedTokenizerBase, template: str) -> None:
    markup = "".join(ChatFormat(tokenizer, template).specimen())
    with suppress(UserError):  # the system turn may have a token of its own, if the template takes one
        markup += "".join(ChatFormat(tokenizer, with_system_prompt(template, "Prompt")).specimen())
    missing = sorted(set(_CONTROL_TOKEN.findall(markup)) - set(tokenizer.get_added_vocab()))
    if missing:
        tokenizer.add_tokens(missing, special_tokens=True)
        log.info("Added the template's tokens to the vocabulary: %s.", " ".join(missing))


def _markup_ids(chat: ChatFormat, encoder: Encoder) -> set[int]:
    """The special tokens with which the template frames an exchange."""
    ids, _ = encoder.encode_rendered("".join(chat.specimen()), [])
    return {id_ for id_ in ids.tolist() if id_ in encoder.added and encoder.added[id_].special}
