"""What an adaptation will do: how many tokens it adds, and how it divides its budget among the stages."""

import math
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace

import torch

from glotta.adapting.continuations import Continuations
from glotta.adapting.extending import candidates
from glotta.adapting.request import LEAST_TOKENS, Request
from glotta.adapting.splitting import Split
from glotta.adapting.token_count import MOST_CHOSEN, Choice, choose_count
from glotta.console import counted, log, muted
from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.hardware import DTYPES, World, best_precision, use_every_core
from glotta.model import StoredModel, context_length, is_stored_quantized, new_model
from glotta.planning import operations_per_second
from glotta.records import Document, Texts, as_documents
from glotta.tokenizer import Encoder, Sample, draw_sample, marked_new, why_not_extensible

REPLAY_SHARE = 0.15  # of the pretraining mixture's tokens, unless --no-replay
SHORT_RUN_TOKENS = 5_000_000

_MIXED_SHARE = 0.15
_ROWS_SHARE = 0.025  # the rows stage's largest share of the budget for text
_MOST_ROWS_TOKENS_EACH = 200  # its most training tokens for each new token
_CHAT_PASSES = 2
_CHAT_TOKENS_FOR_THE_TEMPLATE = 10_000  # training tokens that it takes to learn a chat template
_MARKUP_TOKENS_A_MESSAGE = 5  # an estimate of what the template adds
_BYTES_A_TRAINED_WEIGHT = 16  # the weight, its gradient and Adam's two moments, in fp32
_BYTES_A_FROZEN_WEIGHT = 2
_MEMORY_FOR_WEIGHTS = 0.7  # the share of memory that these may take before LoRA, and then quantizing, is used
_MOST_OWN_REPLAY = 2_000_000  # tokens. A longer run goes through them again, which a teacher's loss does not mind
_CONTINUATION_SHARE = 0.05  # of the pretraining mixture's tokens, at most
_MOST_CONTINUATION_TOKENS = 300_000
_LARGEST_BATCH_TOKENS = 1 << 20
_PASSAGES_COUNTED = 1000  # passages or chats that are tokenized to estimate token counts
_MOST_PASSES = 4  # over the text, beyond which the user is warned


@dataclass(frozen=True)
class AdaptationPlan:
    """How many tokens an adaptation adds, each stage's budget, and the facts that the stages' recipes depend on.

    It is chosen once and kept in the folder, so that a resume on other hardware goes on with the same one.
    """

    learns_chat_tokens: bool
    trains_every_weight: bool
    width: int
    context: int | None
    new_tokens: int = 0
    choice: str = ""  # why that many
    rows_tokens: int = 0
    pretrain_tokens: int = 0
    chat_tokens: int = 0
    chats: int = 0
    tokens_per_chat: float = 0.0
    # Plans of the first release have none of these.
    has_teacher: bool = False  # on the replay, the loss is the KL divergence from the base
    own_replay_tokens: int = 0  # that the base writes
    quantize: str | None = None
    continuation_share: float = 0.0  # of the pretraining mixture
    mixed_share: float = 0.0  # of the result's weights, which comes from before the last stage
    keeps_checkpoints: bool = True  # of finished stages

    def window(self, tokens: int) -> tuple[int, int]:
        """The tokens in an example and the examples in a batch, for a stage that trains on `tokens`."""
        # A short run gains more from many steps than from steady ones.
        batch_tokens = min(2.3 * math.sqrt(tokens), _LARGEST_BATCH_TOKENS)
        length = min(self.context or 2048, 2 ** min(11, max(8, round(math.log2(batch_tokens / 3)))))
        return length, max(2, round(batch_tokens / length))


def plan_adaptation(
    request: Request, source: StoredModel, text: Split, world: World, timed: Callable[[AdaptationPlan, int], int]
) -> AdaptationPlan:
    """Choose how many tokens to add, and divide the budget among the rows, pretraining and chat stages.

    `timed` turns --minutes into tokens, given a plan without a budget and a first guess.
    """
    plan, weights = _for_the_hardware(request, source, world)
    budget = request.tokens
    if request.minutes:
        budget = max(LEAST_TOKENS, timed(plan, _tokens_in(request.minutes, weights, plan.width, world)))
        log.info("In %g minutes, this machine can train on about %s tokens.", request.minutes, f"{budget:,}")
    chats = _Chats.read(request.chat) if request.chat else _Chats(0, [])
    sampled = _SampledText.read(text, source.encoder)
    unlearned = len(marked_new(source.tokenizer))
    choice, encode = _choose_tokens(request, source, sampled, chats, budget, unlearned)

    chat_tokens = chats.share_of(budget, encode)
    on_text = _budget_for_text(request, sampled.tokens * (1 - choice.saving), budget, chat_tokens)
    new_rows = 0 if plan.quantize else choice.count + unlearned  # quantized, they train only beside an adapter
    rows_tokens = min(round(_ROWS_SHARE * on_text), _MOST_ROWS_TOKENS_EACH * new_rows)
    own_replay = 0 if request.replay or request.no_replay else round(REPLAY_SHARE * (on_text - rows_tokens))
    # Mixing is known to help only after a short run of every weight on text.
    mixes = plan.trains_every_weight and on_text < SHORT_RUN_TOKENS and not (request.chat or request.no_replay)
    plan = replace(
        plan,
        mixed_share=_MIXED_SHARE if mixes else 0,
        new_tokens=choice.count,
        choice=choice.reason,
        rows_tokens=rows_tokens,
        pretrain_tokens=on_text - rows_tokens,
        chat_tokens=chat_tokens,
        chats=chats.count,
        tokens_per_chat=chats.mean_tokens(encode),
        has_teacher=not request.no_replay,
        own_replay_tokens=min(own_replay, _MOST_OWN_REPLAY),
    )
    if not source.chat or request.chat or request.no_replay:  # --chat itself teaches the model to end its answers
        return plan
    share = _continuation_share(Continuations(source, sampled.sample, plan.window(plan.pretrain_tokens)[0]), plan)
    growth = 1 if budget else _text_share(request) / (_text_share(request) - share)  # one pass stays a whole one
    return replace(plan, continuation_share=share, pretrain_tokens=round(growth * plan.pretrain_tokens))


def _continuation_share(chats: Continuations, plan: AdaptationPlan) -> float:
    """Their share of the pretraining mixture, which is smaller if the text gives too few."""
    wanted = min(round(_CONTINUATION_SHARE * plan.pretrain_tokens), _MOST_CONTINUATION_TOKENS)
    obstacle = chats.obstacle()
    supply = 0 if obstacle else chats.supply(wanted)
    if supply < wanted / 2:
        log.warning(
            "%s chats are made from --text, since %s. Without --chat, answers in its language may not stop.",
            *("Few" if supply else "No", obstacle or "it seldom has two sentences in a row"),
        )
    return float(f"{supply / plan.pretrain_tokens:.2g}")


def _for_the_hardware(request: Request, source: StoredModel, world: World) -> tuple[AdaptationPlan, int]:
    """A plan that trains nothing yet, and the count of the model's weights."""
    weights, room = _count_weights(source), _MEMORY_FOR_WEIGHTS * world.memory * world.size
    quantize = None if request.quantize == "none" else request.quantize
    if request.quantize is None and _BYTES_A_FROZEN_WEIGHT * weights > room and not is_stored_quantized(source.config):
        log.info("Even LoRA would not fit in memory beside the plain weights, so they are quantized to nf4.")
        quantize = "nf4"
    if quantize:
        require_extra("quant", f"Adapting in {quantize}")
    plan = AdaptationPlan(
        learns_chat_tokens=source.chat is None,
        trains_every_weight=not quantize and _BYTES_A_TRAINED_WEIGHT * weights <= room,
        width=source.config.get_text_config().hidden_size,
        context=context_length(source.config),
        quantize=quantize,
        keeps_checkpoints=False,
    )
    return plan, weights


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
    return 1 if request.no_replay else 1 - REPLAY_SHARE


def _why_no_tokens(request: Request, source: StoredModel, unlearned: int) -> str | None:
    """Why no tokens are to be added, as a clause for a message, or None if some may be."""
    if request.new_tokens is not None:
        return None if request.new_tokens else "as --new-tokens asks"
    if unlearned:
        return f"since the base has {counted(unlearned, 'new token')} to learn already"
    obstacle = why_not_extensible(source.tokenizer)
    return obstacle and f"since {obstacle}, which cannot be extended"


def _tokens_in(minutes: float, weights: int, width: int, world: World) -> int:
    """A first guess of how many tokens this machine trains on in `minutes`: six operations a weight and token."""
    use_every_core()
    devices = 1 if world.device.type == "cpu" else world.size
    rate = devices * operations_per_second(world.device, DTYPES[best_precision(world.device)], width)
    return max(LEAST_TOKENS, round(60 * minutes * rate / (6 * weights)))


def _tokens_of(sample: Sample, encoder: Encoder) -> float:
    """Estimate the sample's size in tokens, from its first passages."""
    part = sample.passages[:_PASSAGES_COUNTED]
    ids, _ = encoder.encode_texts([passage.decode() for passage in part])
    return len(ids) * sample.size / sum(map(len, part))
