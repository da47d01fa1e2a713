"""The text that guides quantizing, and the held-out text that measures it: both drawn from the same sources."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from glotta.console import Progress, counted, listed, log, warn_once
from glotta.errors import UserError
from glotta.exporting.gguf import llama_cpp
from glotta.model import StoredModel
from glotta.recipe import Source
from glotta.records import BadRecordPolicy, Conversation, Document, Pair, Record, as_documents, read_records
from glotta.runs import ModelFiles, RunFolder
from glotta.tokenizer import TemplateRefusal, any_of, with_room_for_calls

CALIBRATION_TOKENS = 32_768
HELD_OUT_TOKENS = 8_192

_WINDOW = 512
_SHORTEST_WINDOW = 32
_PASSAGE_CHARACTERS = 1_500  # about a window, so that a few thousand tokens come from many places
_LONGEST_PASSAGE = 2_048  # in tokens: one long conversation would crowd out the rest
_CHARACTERS_READ = 20_000_000  # of each source
_BETWEEN_PASSAGES = "\n\n"

Passage = str | Conversation


@dataclass(frozen=True)
class Sample:
    text: str  # in which a special token's string stands for that token
    tokens: int
    window: int  # how many tokens llama.cpp is to run at once


@dataclass(frozen=True)
class Calibration:
    sources: list[str]  # their labels, which hold no local path
    sample: Sample
    held_out: Sample


class _TooLittle(UserError):
    pass


def choose_calibration(model: StoredModel, given: Sequence[Source], context: int) -> Calibration | None:
    """A calibration from the `given` sources, or else from the model's training data, if that can still be read."""
    if given:
        return _draw(model, [(source, _read(source)) for source in given], context)
    own = list(_readable(_training_sources(model.files)))
    try:
        if own:
            return _draw(model, own, context)
        reason = f"{model.files.name} comes with no training data to calibrate on."
    except _TooLittle as error:
        reason = error.problem
    log.warning(
        "%s So it is quantized without an importance matrix, and what that costs is not measured. "
        "Give --calibration FILES, with text in the languages that it will serve.",
        reason,
    )
    return None


def _training_sources(files: ModelFiles) -> list[Source]:
    """The training data of the model's run or, for an adaptation, that of each stage, with the stages weighed alike."""
    if adaptation := files.adaptation:
        runs = [RunFolder(adaptation.path / stage) for stage in adaptation.summary().stages]
    else:
        runs = [files.run] if files.run else []
    stages = [identity.recipe.data.train for run in runs if (identity := run.identity())]
    if len(stages) == 1:
        return stages[0]
    weighted = (each.model_copy(update={"weight": each.weight or 1 / len(stage)}) for stage in stages for each in stage)
    return list({source.path: source for source in weighted}.values())


def _readable(sources: list[Source]) -> Iterator[tuple[Source, list[Passage]]]:
    for source in sources:
        try:
            yield source, _read(source)
        except UserError as error:
            log.warning("Training data is left out of the calibration: %s", error.problem)


def _read(source: Source) -> list[Passage]:
    """The passages at the start of a source."""
    skips, passages, size = BadRecordPolicy(skip=True), [], 0
    with Progress(f"Reading {source.label}", _CHARACTERS_READ) as progress:
        for passage in (each for record in skips.usable(read_records(source)) for each in _passages(record)):
            passages.append(passage)
            if (size := size + _size(passage)) >= _CHARACTERS_READ:
                log.info("The calibration draws on the first %s of %s.", counted(size, "character"), source.label)
                break
            if len(passages) % 1000 == 0:
                progress.update(size, counted(size, "character"))
    if not passages:
        raise skips.nothing_usable(source.path, "text")
    skips.report(source.path)
    return passages


def _passages(record: Record) -> Iterable[Passage]:
    if not isinstance(record, Document):
        return [record.as_conversation() if isinstance(record, Pair) else record]
    step = _PASSAGE_CHARACTERS
    return (piece[start : start + step] for piece in record.pieces for start in range(0, len(piece), step))


def _size(passage: Passage) -> int:
    return len(passage) if isinstance(passage, str) else sum(len(each["content"] or "") for each in passage.messages)


def _draw(model: StoredModel, read: list[tuple[Source, list[Passage]]], context: int) -> Calibration:
    """Deal distinct passages to the two samples, in the ratio of their budgets, until both are full."""
    texts: dict[int, list[str]] = {CALIBRATION_TOKENS: [], HELD_OUT_TOKENS: []}
    tokens = dict.fromkeys(texts, 0)
    for text in _distinct_texts(model, _mixed(read)):
        budget = min(tokens, key=lambda budget: tokens[budget] / budget)
        if tokens[budget] >= budget:
            break
        length = _length(model, text + _BETWEEN_PASSAGES)
        texts[budget].append(text[: len(text) * _LONGEST_PASSAGE // length])
        tokens[budget] += min(length, _LONGEST_PASSAGE)
    labels = [source.label for source, _ in read]
    sample, held_out = (_sample(model, each, context) for each in texts.values())
    if min(sample.window, held_out.window) < min(_SHORTEST_WINDOW, context):
        problem = f"{listed(labels)}: {counted(sum(tokens.values()), 'token')} are too few to calibrate and measure on."
        raise _TooLittle(problem, f"Give more text. Up to {CALIBRATION_TOKENS + HELD_OUT_TOKENS:,} tokens are used.")
    return Calibration(labels, sample, held_out)


def _mixed(read: list[tuple[Source, list[Passage]]]) -> list[Passage]:
    """All passages in a fixed random order, in which each source has the share of its weight, or else of its size."""
    lots, placed = random.Random(0), []
    for source, passages in read:
        shuffled = lots.sample(passages, len(passages))
        ends = list(accumulate(map(_size, shuffled)))
        placed += [(end / (source.weight or ends[-1] or 1), each) for end, each in zip(ends, shuffled, strict=True)]
    return [passage for _, passage in sorted(placed, key=lambda pair: pair[0])]


def _distinct_texts(model: StoredModel, passages: list[Passage]) -> Iterator[str]:
    seen = set()
    for passage in passages:
        if (text := _text_of(model, passage)).strip() and text not in seen:
            seen.add(text)
            yield text


def _text_of(model: StoredModel, passage: Passage) -> str:
    """A passage as the model meets it. A conversation that has no template to go through is its messages' text.

    llama.cpp would take a special token's string in the user's text for that token, so such strings are cut out.
    """
    if isinstance(passage, str):
        return _without_specials(model, passage)
    if model.chat and not passage.is_rendered:
        messages = [each | {"content": _without_specials(model, each["content"] or "")} for each in passage.messages]
        try:
            return model.chat.render(with_room_for_calls(messages, model.chat), passage.tools)
        except TemplateRefusal:
            warn_once("The chat template refuses some conversations, which calibrate as plain text.")
    text = _BETWEEN_PASSAGES.join(piece for document in as_documents(passage) for piece in document.pieces)
    return text if passage.is_rendered else _without_specials(model, text)


def _without_specials(model: StoredModel, text: str) -> str:
    if model.encoder.escape(text) == text:
        return text
    return any_of([token.content for token in model.encoder.added.values() if token.special]).sub(" ", text)


def _sample(model: StoredModel, texts: list[str], context: int) -> Sample:
    text = _BETWEEN_PASSAGES.join(texts).rstrip("\n")  # llama.cpp's programs disagree on a file's last line break
    tokens = _length(model, text)
    return Sample(text, tokens, min(_WINDOW, context, llama_cpp.longest_window(tokens)))


def _length(model: StoredModel, text: str) -> int:
    return len(model.encoder.encode_rendered(text, [])[0])
