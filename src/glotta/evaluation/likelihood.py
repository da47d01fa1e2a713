"""How likely a model finds some documents, or the answers in some conversations."""

import copy
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import torch

from glotta.console import Progress, log, muted
from glotta.data import ConversationEncoder, Segment, divide, labelled, template_faults
from glotta.errors import UserError
from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Evaluation
from glotta.evaluation.totals import Totals
from glotta.evaluation.windows import segments_of, windows_of
from glotta.fastpath import Scorer, Wishes, choose_path, kernels_for, probe_ids
from glotta.inference.language_model import LanguageModel
from glotta.model import require_same_at_every_position
from glotta.objectives import shifted
from glotta.recipe import Data
from glotta.records import BadRecord, BadRecordPolicy, Conversation, Document
from glotta.tokenizer import Encoder, TemplateRefusal, prepare_tokenizer

_MICRO_BATCH_TOKENS = 4096
_SEGMENTS_AT_ONCE = 1024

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
class _Encoded:
    encoder: Encoder
    segments: list[Segment] = field(default_factory=list)
    bytes: int = 0
    notes: Counter[str] = field(default_factory=Counter)


def measure_likelihood(model: LanguageModel, data: Dataset[Document | Conversation]) -> Evaluation:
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
    if not encoded.segments:
        raise UserError(f"{data.path}: nothing is left that {model.name} can score.", "Give other data.")

    tokens = sum(segment.targets for segment in encoded.segments)
    score = Totals(_total_nats(model, encoded), tokens, encoded.bytes)
    unscored = notes["dropped"] + notes["refused"]
    return Evaluation(
        model.name,
        loss=score.loss,
        perplexity=score.perplexity,
        bits_per_byte=score.bits_per_byte,
        examples=len(data.records) - unscored,
        tokens=tokens,
        bytes=encoded.bytes,
        lost_bytes=notes["lost_bytes"],
        truncated=notes["long_windows"] + notes["truncated"],
        dropped=data.skips.count + data.skips.left_out + unscored,
    )


def _encode_text(model: LanguageModel, documents: list[Document]) -> _Encoded:
    if model.start_id is None:
        raise UserError(f"{model.name} has no BOS or EOS token to start a text from.", "Name one in its tokenizer.")
    result = _Encoded(model.encoder)
    for window in (window for document in documents for window in windows_of("".join(document.pieces))):
        ids = model.encoder.encode_text(window)
        segments = list(segments_of(ids, model.start_id, model.context))
        result.segments += segments
        result.bytes += len(window.encode())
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
        try:
            encoded = encoder.encode(conversation)
        except TemplateRefusal as refusal:
            skips.handle(BadRecord(conversation.place, str(refusal)))
            continue
        result.notes.update(encoded.notes)
        result.notes["truncated" if encoded.sequences else "dropped"] += encoded.full_length > max_length
        for ids, is_target in encoded.sequences:
            result.segments.append(shifted(labelled(ids, is_target)))
            result.bytes += prepared.encoder.count_bytes(ids[is_target])
    return result


@torch.no_grad()
def _total_nats(model: LanguageModel, encoded: _Encoded) -> float:
    encoder, segments, is_exact = encoded.encoder, encoded.segments, model.dtype == torch.float32
    if model.is_adapter:
        require_same_at_every_position(model.files, "score")
    scorer = Scorer(model.load(encoder.size), model.device, None if is_exact else model.dtype).eval()
    longest = model.context or sys.maxsize
    kernels = kernels_for(model.device, model.dtype, max(map(len, segments)))
    choose_path(scorer, probe_ids(encoder), longest, Wishes(kernels=kernels, fused_norms=True))

    nats, done, total = 0.0, 0, sum(map(len, segments))
    with Progress(f"Scoring {model.name}", total) as progress:
        for start in range(0, len(segments), _SEGMENTS_AT_ONCE):
            units = [(segment,) for segment in segments[start : start + _SEGMENTS_AT_ONCE]]
            for micro_batch in divide(units, _MICRO_BATCH_TOKENS, 1, padded=scorer.path.layout != "packed")[0]:
                together = [segment for (segment,) in micro_batch]
                nats += float(scorer(together, summed=True))
                done += sum(map(len, together))
                progress.update(done, f"{done:,}/{total:,} tokens")
    return nats
