"""What an adaptation will do: how many tokens it adds, and how it divides its budget among the stages."""

from collections.abc import Callable, Sized
from dataclasses import dataclass

import torch

from glotta.adapting.extending import candidates
from glotta.adapting.request import LEAST_TOKENS, Request
from glotta.adapting.splitting import Split
from glotta.adapting.token_count import MOST_CHOSEN, Choice, choose_count
from glotta.console import counted, log, muted
from glotta.errors import UserError
from glotta.hardware import DTYPES, World, best_precision, use_every_core
from glotta.model import StoredModel, context_length, new_model
from glotta.planning import operations_per_second
from glotta.records import Document, Texts, as_documents
from glotta.tokenizer import Encoder, Sample, draw_sample, marked_new, why_not_extensible

REPLAY_SHARE = 0.15  # of the pretraining mixture's tokens, if there is replay text

_ROWS_SHARE = 0.025  # the rows stage's largest share of the budget for text
_MOST_ROWS_TOKENS_EACH = 200  # its most training tokens for each new token
_CHAT_PASSES = 2
_CHAT_TOKENS_FOR_THE_TEMPLATE = 10_000  # training tokens that it takes to learn a chat template
_MARKUP_TOKENS_A_MESSAGE = 5  # an estimate of what the template adds
_BYTES_A_TRAINED_WEIGHT = 16  # the weight, its gradient and Adam's two moments, in fp32
_MEMORY_FOR_WEIGHTS = 0.7  # the share of memory that these may take before LoRA is used instead
_PASSAGES_COUNTED = 1000  # passages or chats that are tokenized to estimate token counts
_MOST_PASSES = 4  # over the text, beyond which the user is warned


@dataclass(frozen=True)
class AdaptationPlan:
    """How many tokens an adaptation adds, each stage's budget, and the facts that the stages' recipes depend on.

    It is chosen once and kept in the folder, so that a resume on other hardware goes on with the same one.
    """

    new_tokens: int
    choice: str  # why that many
    rows_tokens: int
    pretrain_tokens: int
    chat_tokens: int
    chats: int
    tokens_per_chat: float
    learns_chat_tokens: bool
    trains_every_weight: bool
    width: int
    context: int | None


def plan_adaptation(request: Request, source: StoredModel, text: Split, world: World) -> AdaptationPlan:
    """Choose how many tokens to add, and divide the budget among the rows, pretraining and chat stages."""
    width, weights = source.config.get_text_config().hidden_size, _count_weights(source)
    budget = _tokens_in(request.minutes, weights, width, world) if request.minutes else request.tokens
    chats = _Chats.read(request.chat) if request.chat else _Chats(0, [])
    sampled = _SampledText.read(text, source.encoder)
    unlearned = len(marked_new(source.tokenizer))
    choice, encode = _choose_tokens(request, source, sampled, chats, budget, unlearned)

    chat_tokens = chats.share_of(budget, encode)
    on_text = _budget_for_text(request, sampled.tokens * (1 - choice.saving), budget, chat_tokens)
    rows_tokens = min(round(_ROWS_SHARE * on_text), _MOST_ROWS_TOKENS_EACH * (choice.count + unlearned))
    return AdaptationPlan(
        new_tokens=choice.count,
        choice=choice.reason,
        rows_tokens=rows_tokens,
        pretrain_tokens=on_text - rows_tokens,
        chat_tokens=chat_tokens,
        chats=chats.count,
        tokens_per_chat=chats.mean_tokens(encode),
        learns_chat_tokens=source.chat is None,
        trains_every_weight=_BYTES_A_TRAINED_WEIGHT * weights <= _MEMORY_FOR_WEIGHTS * world.memory * world.size,
        width=width,
        context=context_length(source.config),
    )


@dataclass(frozen=True)
class _SampledText:
    """A sample of the training text, with sizes estimated in the base's tokens."""

    sample: Sample
    sample_tokens: float
    tokens: float  # of the whole text

    @classmethod
    def read(cls, text: Split, encoder: Encoder) -> "_SampledText":
        sample = draw_sample(text.training_text())
        sample_tokens = _tokens_of(sample, encoder)
        size = sum(count * len(character.encode()) for character, count in sample.character_counts.items())
        return cls(sample, sample_tokens, sample_tokens * size / sample.size)


@dataclass(frozen=True)
class _Chats:
    count: int
    first: list[list[str]]  # the messages of those that come first, from which lengths are judged

    @classmethod
    def read(cls, chats: Texts) -> "_Chats":
        count, first = 0, []
        for count, record in enumerate(chats.records("Reading"), start=1):
            if isinstance(record, Document):
                raise UserError(f"{record.place}: --chat holds plain text, and no conversation.", "Give it as --text.")
            if count <= _PASSAGES_COUNTED:
                first.append(["".join(message.pieces) for message in as_documents(record)])
        return cls(count, first)

    def mean_tokens(self, encode: Callable[[str], Sized]) -> float:
        total = sum(len(encode(message)) + _MARKUP_TOKENS_A_MESSAGE for chat in self.first for message in chat)
        return total / max(len(self.first), 1)

    def share_of(self, budget: int | None, encode: Callable[[str], Sized]) -> int:
        """The chat stage's tokens: at most a quarter of `budget`, unless that is too few to learn the template."""
        wanted = round(_CHAT_PASSES * self.count * self.mean_tokens(encode))
        return min(wanted, max(budget // 4, min(budget // 2, _CHAT_TOKENS_FOR_THE_TEMPLATE))) if budget else wanted


def _count_weights(source: StoredModel) -> int:
    with torch.device("meta"):
        skeleton = new_model(source.config, "causal", trust_remote_code=source.trust.remote_code)
    return skeleton.num_parameters()


def _choose_tokens(
    request: Request, source: StoredModel, text: _SampledText, chats: _Chats, budget: int | None, unlearned: int
) -> tuple[Choice, Callable[[str], Sized]]:
    """Choose how many tokens to add. Also returns a function that encodes text with those tokens added."""
    encode = source.encoder.encode_text
    if reason := _why_no_tokens(request, source, unlearned):
        return Choice(0, 0, f"No tokens are added, {reason}."), encode
    with muted(True):  # the extension says the same when it is made
        extension = candidates(source, text.sample, request.new_tokens or MOST_CHOSEN)
    in_language = (budget - chats.share_of(budget, encode)) * _text_share(request) if budget else None
    choice = choose_count(extension, text.sample_tokens, text.tokens, in_language, request.new_tokens)
    return choice, extension.first(choice.count).tokenizer().encode


def _budget_for_text(request: Request, text_tokens: float, budget: int | None, chat_tokens: int) -> int:
    """The tokens of the rows and pretraining stages together: what chat leaves of `budget`, or else one pass."""
    one_pass = text_tokens / _text_share(request)
    on_text = budget - chat_tokens if budget else round(one_pass)
    if (passes := on_text / one_pass) > _MOST_PASSES:
        log.warning("The budget goes %.0f times through --text, so the model may learn it by heart.", passes)
    return on_text


def _text_share(request: Request) -> float:
    """The new language's share of the pretraining mixture."""
    return 1 - REPLAY_SHARE if request.replay else 1


def _why_no_tokens(request: Request, source: StoredModel, unlearned: int) -> str | None:
    """Why no tokens are to be added, as a clause for a message, or None if some may be."""
    if request.new_tokens is not None:
        return None if request.new_tokens else "as --new-tokens asks"
    if unlearned:
        return f"since the base has {counted(unlearned, 'new token')} to learn already"
    obstacle = why_not_extensible(source.tokenizer)
    return obstacle and f"since {obstacle}, which cannot be extended"


def _tokens_in(minutes: float, weights: int, width: int, world: World) -> int:
    """Estimate how many tokens this machine trains on in `minutes`, at six operations for each weight and token."""
    use_every_core()
    devices = 1 if world.device.type == "cpu" else world.size
    rate = devices * operations_per_second(world.device, DTYPES[best_precision(world.device)], width)
    tokens = max(LEAST_TOKENS, int(float(f"{60 * minutes * rate / (6 * weights):.2g}")))
    log.info("In %g minutes, this machine can train on about %s tokens.", minutes, f"{tokens:,}")
    return tokens


def _tokens_of(sample: Sample, encoder: Encoder) -> float:
    """Estimate the sample's size in tokens, from its first passages."""
    part = sample.passages[:_PASSAGES_COUNTED]
    ids, _ = encoder.encode_texts([passage.decode() for passage in part])
    return len(ids) * sample.size / sum(map(len, part))
