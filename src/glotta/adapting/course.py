"""What an adaptation will do: how many tokens it adds, and how it divides its budget among the stages."""

from dataclasses import dataclass

import torch

from glotta.adapting.extending import candidates
from glotta.adapting.request import Request
from glotta.adapting.splitting import Split
from glotta.adapting.vocabulary import MOST_CHOSEN, choose_count
from glotta.console import log, muted
from glotta.errors import UserError
from glotta.exporting.source import Source
from glotta.model.config import auto_class, context_length
from glotta.parallel.hardware import DTYPES, best_precision, use_every_core
from glotta.parallel.world import World
from glotta.records import Document
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.extension import why_not_extensible
from glotta.tokenizer.loading import quiet_transformers
from glotta.tokenizer.sampling import Sample, draw_sample
from glotta.tokenizer.texts import Texts, as_documents
from glotta.training.duration import operations_per_second

REPLAY_SHARE = 0.15

_ROWS_SHARE, _MOST_ROWS_TOKENS_EACH = 0.05, 200
_CHAT_PASSES, _CHAT_TOKENS_FOR_THE_TEMPLATE, _MARKUP_TOKENS_A_MESSAGE = 2, 10_000, 5
_BYTES_A_TRAINED_WEIGHT, _MEMORY_FOR_WEIGHTS = 16, 0.7
_PASSAGES_COUNTED = 1000


@dataclass(frozen=True)
class Course:
    """Chosen once and kept in the folder, so that a resume on other hardware goes on with the same one."""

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


def plan_course(request: Request, source: Source, text: Split, world: World) -> Course:
    sample = draw_sample(text.training_text())
    size = sum(count * len(character.encode()) for character, count in sample.character_counts.items())
    width = source.config.get_text_config().hidden_size
    with torch.device("meta"), quiet_transformers():
        skeleton = auto_class("causal").from_config(source.config, trust_remote_code=source.trust.remote_code)
    weights, text_share = skeleton.num_parameters(), 1 - REPLAY_SHARE if request.replay else 1
    budget = _tokens_in(request.minutes, weights, width, world) if request.minutes else request.tokens

    chats, chat_size = _count_chats(request.chat, source.encoder) if request.chat else (0, 0)
    chat_tokens = _CHAT_PASSES * chat_size
    if budget:
        chat_tokens = min(chat_tokens, max(budget // 4, min(budget // 2, _CHAT_TOKENS_FOR_THE_TEMPLATE)))
    sample_tokens = _tokens_of(sample, source.encoder)
    text_tokens = sample_tokens * size / sample.size
    trained = (budget - chat_tokens) * text_share if budget else None

    if request.new_tokens == 0:
        count, saving, choice = 0, 0.0, "No tokens are added, as --new-tokens asks."
    elif obstacle := why_not_extensible(source.tokenizer):
        count, saving, choice = 0, 0.0, f"No tokens are added, since {obstacle}, which cannot be extended."
    else:
        with muted(True):  # the extension says the same when it is made
            extension = candidates(source, sample, request.new_tokens or MOST_CHOSEN)
        count, saving, choice = choose_count(extension, sample_tokens, text_tokens, trained, request.new_tokens)

    on_text = budget - chat_tokens if budget else round(text_tokens * (1 - saving) / text_share)
    rows_tokens = min(round(_ROWS_SHARE * on_text), _MOST_ROWS_TOKENS_EACH * count)
    return Course(
        new_tokens=count,
        choice=choice,
        rows_tokens=rows_tokens,
        pretrain_tokens=on_text - rows_tokens,
        chat_tokens=chat_tokens,
        chats=chats,
        tokens_per_chat=chat_size / max(chats, 1),
        learns_chat_tokens=source.chat is None,
        trains_every_weight=_BYTES_A_TRAINED_WEIGHT * weights <= _MEMORY_FOR_WEIGHTS * world.memory * world.size,
        width=width,
        context=context_length(source.config),
    )


def _tokens_in(minutes: float, weights: int, width: int, world: World) -> int:
    """A step takes six operations for each weight and token."""
    use_every_core()
    devices = 1 if world.device.type == "cpu" else world.size
    rate = devices * operations_per_second(world.device, DTYPES[best_precision(world.device)], width)
    tokens = max(1, int(float(f"{60 * minutes * rate / (6 * weights):.2g}")))
    log.info("In %g minutes, this machine can train on about %s tokens.", minutes, f"{tokens:,}")
    return tokens


def _tokens_of(sample: Sample, encoder: Encoder) -> float:
    part = sample.passages[:_PASSAGES_COUNTED]
    ids, _ = encoder.encode_texts([passage.decode() for passage in part])
    return len(ids) * sample.size / sum(map(len, part))


def _count_chats(chats: Texts, encoder: Encoder) -> tuple[int, int]:
    """How many there are, and about how many tokens they take, from those that come first."""
    count = tokens = 0
    for count, record in enumerate(chats.records("Reading"), start=1):
        if isinstance(record, Document):
            raise UserError(f"{record.place}: --chat holds plain text, and no conversation.\nGive that file as --text.")
        for message in as_documents(record) if count <= _PASSAGES_COUNTED else ():
            tokens += len(encoder.encode_text("".join(message.pieces))) + _MARKUP_TOKENS_A_MESSAGE
    return count, round(tokens * count / min(count, _PASSAGES_COUNTED))
