"""The tokenizer of one run: with its template, and with every special token that the run needs."""

import re
from dataclasses import dataclass
from datetime import datetime

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe import Data
from glotta.tokenizer.chat import ChatFormat
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.loading import as_reloaded
from glotta.tokenizer.templates import read_template, with_stopped_clock, with_system_prompt

# A key of tokenizer_config.json: the template is there for later tuning, and the model has not learned it yet.
NEVER_CHATTED = "chat_template_is_untrained"

_CONTROL_TOKEN = re.compile(r"<[|｜][^\s|｜<>]+[|｜]>|</?s>|<(?:start|end)_of_turn>")


@dataclass(frozen=True)
class RunTokenizer:
    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    chat: ChatFormat | None  # None if the run has no conversations
    unfamiliar_ids: frozenset[int]  # special tokens that the base is known never to have used in this role

    @property
    def document_frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after each document."""
        return leading_ids(self.tokenizer), [self.tokenizer.eos_token_id]

    @property
    def stop_ids(self) -> list[int]:
        tokens = [self.chat.end_of_turn if self.chat else None, self.tokenizer.eos_token]
        return self.tokenizer.convert_tokens_to_ids(list(dict.fromkeys(filter(None, tokens))))

    @property
    def markup_ids(self) -> list[int]:
        """The special tokens with which the template frames an exchange."""
        if self.chat is None:
            return []
        ids, _ = self.encoder.encode_rendered("".join(self.chat.specimen()), [])
        return sorted({id_ for id_ in ids.tolist() if id_ in self.encoder.added and self.encoder.added[id_].special})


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
    known = set(tokenizer.get_vocab().values())
    document_ids = {tokenizer.bos_token_id, tokenizer.eos_token_id}
    _repair_special_tokens(tokenizer, config)
    template_is_new = _install_template(tokenizer, data, has_chats=has_chats)
    template_is_new |= bool(tokenizer.init_kwargs.get(NEVER_CHATTED))
    tokenizer = as_reloaded(tokenizer, config, trust_remote_code=trust_remote_code)
    if from_scratch and tokenizer.chat_template:
        tokenizer.init_kwargs[NEVER_CHATTED] = True

    encoder = Encoder(tokenizer)
    if data.system_prompt and encoder.escape(data.system_prompt) != data.system_prompt:
        raise UserError("data.system_prompt spells a special token.\nRemove it: the template adds those by itself.")
    chat = ChatFormat(tokenizer, with_stopped_clock(tokenizer.get_chat_template(), now)) if has_chats else None
    unfamiliar = set(encoder.added) - known
    if template_is_new:
        unfamiliar |= set(RunTokenizer(tokenizer, encoder, chat, frozenset()).markup_ids) - document_ids
    return RunTokenizer(tokenizer, encoder, chat, frozenset(unfamiliar))


def leading_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """What the tokenizer puts before any text: BOS, or nothing."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    mask = encoding["special_tokens_mask"]
    return encoding["input_ids"][: mask.index(0) if 0 in mask else 0]


def _repair_special_tokens(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> None:
    if tokenizer.eos_token is None:
        token = tokenizer.sep_token or _named_by_config(tokenizer, config, "eos_token_id") or "<|endoftext|>"
        tokenizer.add_special_tokens({"eos_token": token})
        log.info("The tokenizer has no EOS token. It is now %s.", token)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        log.info("The tokenizer has no pad token. It is now the EOS token, which keeps its labels.")


def _named_by_config(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, key: str) -> str | None:
    """A config's default id may be any word of another vocabulary, so only an added token is believed."""
    value = getattr(config, key, None)
    token = tokenizer.added_tokens_decoder.get(value[0] if isinstance(value, list) and value else value)
    return token.content if token else None


def _install_template(tokenizer: PreTrainedTokenizerBase, data: Data, *, has_chats: bool) -> bool:
    """Returns whether the template differs from the one that the tokenizer came with."""
    own = tokenizer.get_chat_template() if tokenizer.chat_template else None
    choice = data.template
    if choice is None and own is None and has_chats:
        log.info("The tokenizer has no chat template, so ChatML is used. Set data.template for another.")
        choice = "chatml"
    template = read_template(choice, starts_with_bos=bool(leading_ids(tokenizer))) if choice else own
    if template is None:
        return False
    if template != own:
        tokenizer.chat_template = template
        _add_control_tokens(tokenizer, template)
    if data.system_prompt:
        tokenizer.chat_template = with_system_prompt(template, data.system_prompt)
    return template != own


def _add_control_tokens(tokenizer: PreTrainedTokenizerBase, template: str) -> None:
    markup = "".join(ChatFormat(tokenizer, template).specimen())
    missing = sorted(set(_CONTROL_TOKEN.findall(markup)) - set(tokenizer.get_added_vocab()))
    if missing:
        tokenizer.add_tokens(missing, special_tokens=True)
        log.info("Added the template's tokens to the vocabulary: %s.", " ".join(missing))
