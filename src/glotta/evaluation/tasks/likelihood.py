"""How likely a model finds some documents, or the answers in some conversations."""

import copy
import math
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from glotta.console import log, muted
from glotta.data import ConversationEncoder, Segment, labelled, template_faults
from glotta.errors import UserError
from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import perplexity, ratio
from glotta.evaluation.scoring import summed_losses
from glotta.evaluation.tasks.windows import segments_of, windows_of
from glotta.inference.language_model import LanguageModel
from glotta.objectives import shifted
from glotta.recipe import Data
from glotta.records import BadRecord, BadRecordPolicy, Conversation, Document
from glotta.tokenizer import Encoder, TemplateRefusal, prepare_tokenizer

_ENOUGH_DOCUMENTS = 20  # to take an interval over. With fewer, it is over windows

_WARNINGS = {
    "long_windows": "windows longer than the context of {context} tokens, which are scored in pieces",
    "truncated": "conversations cut, at whole messages, to fit the context of {context} tokens",
    "dropped": "conversations dropped, because not one whole answer fits the context of {context} tokens",
    "refused": "conversations skipped, because the chat template cannot use them",
    "lost_bytes": "bytes that the tokenizer has no token for, which go unscored and flatter the result",
    "unknown_tokens": "pieces of text that the tokenizer writes as its unknown token, which flatter the result",
    "eos_appended": "answers that got an EOS token, because the template has no token that ends a turn",
    "spelled_special": "places where the text spells a special token, which stay ordinary text",
}


@dataclass
class _Passage:
    """What the intervals take for one independent example. Models with other tokenizers have the same ones."""

    segments: list[Segment] = field(default_factory=list)
    bytes: int = 0


@dataclass
class _Encoded:
    encoder: Encoder
    passages: list[_Passage] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)


def measure_likelihood(model: LanguageModel, data: Dataset[Document | Conversation]) -> Outcome:
    documents = [record for record in data.records if isinstance(record, Document)]
    conversations = [record for record in data.records if isinstance(record, Conversation)]
    skips = BadRecordPolicy(data.skips.skip)
    encoded = _encode_text(model, documents) if documents else _encode_chats(model, conversations, skips)
    notes = encoded.notes + Counter(refused=skips.count)
    for key, text in _WARNINGS.items():
        if notes[key]:
            log.warning("%s: %s: %s.", model.name, text.format(context=model.context), f"{notes[key]:,}")
    for text, count in template_faults(notes):
        log.warning("%s: %s: %s.", model.name, text, f"{count:,}")
    if not any(passage.segments for passage in encoded.passages):
        raise UserError(f"{data.path}: nothing is left that {model.name} can score.", "Give other data.")

    totals = _totals(model, encoded)
    loss = ratio([each and (each[0], each[1]) for each in totals], is_cost=True)
    bits = ratio([each and (each[0] / math.log(2), each[2]) for each in totals], is_cost=True)
    unscored = notes["dropped"] + notes["refused"]
    counts = {
        "examples": len(data.records) - unscored,
        "tokens": sum(each[1] for each in totals if each),
        "bytes": sum(each[2] for each in totals if each),
        "lost_bytes": notes["lost_bytes"],
        "truncated": notes["long_windows"] + notes["truncated"],
        "dropped": data.skips.count + data.skips.left_out + unscored,
    }
    return Outcome({"loss": loss, "perplexity": perplexity(loss), "bits_per_byte": bits}, counts)


def _encode_text(model: LanguageModel, documents: list[Document]) -> _Encoded:
    start, result = model.require_start_id(), _Encoded(model.encoder)
    for document in documents:
        for number, window in enumerate(windows_of("".join(document.pieces))):
            if not number or len(documents) < _ENOUGH_DOCUMENTS:
                result.passages.append(passage := _Passage())
            ids = model.encoder.encode_text(window)
            passage.segments += (segments := list(segments_of(ids, start, model.context)))
            passage.bytes += len(window.encode())
            result.notes.update(model.encoder.oddities(window, np.array(ids)), long_windows=int(len(segments) > 1))
    return result


def _encode_chats(model: LanguageModel, conversations: list[Conversation], skips: BadRecordPolicy) -> _Encoded:
    """By training's own steps, so that the loss is the one that a run would report for validation."""
    if not model.chat:
        template = "the template that it has not learned" if model.tokenizer.chat_template else "ChatML"
        log.warning("%s is not tuned to chat. It is scored under %s, as tuning would begin.", model.name, template)
    with muted(True):  # its remarks are about training
        prepared = prepare_tokenizer(
            copy.deepcopy(model.tokenizer),
            model.config,
            Data.model_construct(train=[]),
            has_chats=True,
            from_scratch=False,
            now=datetime.now(),
            trust_remote_code=model.trust.remote_code,
        )
    assert prepared.chat
    max_length, result = model.context or sys.maxsize, _Encoded(prepared.encoder)
    encoder = ConversationEncoder(prepared.encoder, prepared.chat, max_length, "assistant")
    for conversation in conversations:
        result.passages.append(passage := _Passage())
        try:
            encoded = encoder.encode(conversation)
        except TemplateRefusal as refusal:
            skips.handle(BadRecord(conversation.place, str(refusal)))
            continue
        result.notes.update(encoded.notes)
        result.notes["truncated" if encoded.sequences else "dropped"] += encoded.full_length > max_length
        for ids, is_target in encoded.sequences:
            passage.segments.append(shifted(labelled(ids, is_target)))
            passage.bytes += prepared.encoder.count_bytes(ids[is_target])
    return result


def _totals(model: LanguageModel, encoded: _Encoded) -> list[tuple[float, int, int] | None]:
    """The nats, the targets and the bytes of each passage."""
    losses = iter(
        summed_losses(model, encoded.encoder, [(each,) for part in encoded.passages for each in part.segments])
    )
    return [
        (sum(next(losses)[0] for _ in part.segments), sum(each.targets for each in part.segments), part.bytes)
        if part.bytes or part.segments
        else None
        for part in encoded.passages
    ]
